// A program for `clscope attach`. It prints "ready", and then acts on its first argument.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t should_stop, received_count;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void print_ready(void) {
    puts("ready");
    fflush(stdout);
}

static void spin_microseconds(long duration) {
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    long elapsed;
    do {
        for (volatile int index = 0; index < 2000; index++) {}
        clock_gettime(CLOCK_MONOTONIC, &now);
        elapsed = (now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000;
    } while (elapsed < duration);
}

static void *hold_mutex(void *unused) {
    char byte;
    pthread_mutex_lock(&mutex);
    print_ready();
    read(0, &byte, 1);
    exit(0);
}

static void acquire_mutex(int depth) {
    if (depth > 0) acquire_mutex(depth - 1);
    while (pthread_mutex_trylock(&mutex) == 0) {
        pthread_mutex_unlock(&mutex);
        usleep(1000);
    }
    pthread_mutex_lock(&mutex);
}

// Calls OpenCL through function pointers, so that no call site names a function.
static void wait_for_user_event(void) {
    void *loader = dlopen("libOpenCL.so.1", RTLD_NOW), *platform, *device;
#define CALL(name) ((void *(*)())dlsym(loader, #name))
    CALL(clGetPlatformIDs)(1, &platform, NULL);
    CALL(clGetDeviceIDs)(platform, 0xffffffffUL, 1, &device, NULL);
    void *context = CALL(clCreateContext)(NULL, 1, &device, NULL, NULL, NULL);
    void *event = CALL(clCreateUserEvent)(context, NULL);
    print_ready();
    CALL(clWaitForEvents)(1, &event);
}

static void count_signal(int number) { received_count++; }

static void *wait_for_input_end(void *unused) {
    char byte;
    read(0, &byte, 1);
    should_stop = 1;
    return NULL;
}

// Until standard input closes, alternates computation with calls that a stop can disturb.
static int check_system_calls(int has_transfers) {
    static char buffer[1 << 20];
    int epoll = epoll_create1(0), descriptors[2][2];
    long sent_count = 0, failure_count = 0;
    pipe(descriptors[0]);
    socketpair(AF_UNIX, SOCK_STREAM, 0, descriptors[1]);
    for (int index = 0; index < 2 && has_transfers; index++) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            while (read(descriptors[index][0], buffer, sizeof buffer) > 0) {}
            _exit(0);
        }
    }
    pthread_t thread;
    pthread_create(&thread, NULL, wait_for_input_end, NULL);
    signal(SIGRTMIN, count_signal);
    print_ready();
    while (!should_stop) {
        struct epoll_event event;
        for (int index = rand() % 400; index > 0; index--, sent_count++) {
            spin_microseconds(100);
            raise(SIGRTMIN);
        }
        failure_count += epoll_wait(epoll, &event, 1, 2) != 0;
        if (has_transfers && rand() % 20 == 0) {
            failure_count += write(descriptors[0][1], buffer, sizeof buffer) != sizeof buffer;
            failure_count += send(descriptors[1][1], buffer, sizeof buffer, 0) != sizeof buffer;
        }
    }
    printf("%ld failed calls, %ld lost signals\n", failure_count, sent_count - received_count);
    return 0;
}

int main(int argument_count, char **arguments) {
    // Yama would otherwise allow only an ancestor to attach.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (strcmp(arguments[1], "mutex") == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, hold_mutex, NULL);
        acquire_mutex(20);
    } else if (strcmp(arguments[1], "event") == 0) {
        wait_for_user_event();
    } else {
        return check_system_calls(strcmp(arguments[1], "transfers") == 0);
    }
}
