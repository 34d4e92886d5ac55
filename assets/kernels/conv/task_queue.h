// Dynamic scheduling for CPUs. Each work-item is a worker that takes tasks from an atomic counter.
// It reuses its own part of the workspace buffer, which therefore stays in its core's cache.

#ifndef TASK_QUEUE_H
#define TASK_QUEUE_H

#include "stage.h"

// The counter precedes the workers' parts, in its own 128 bytes.
#define COUNTER_LENGTH 32

INLINE global float *get_worker_memory(global float *workspace, uint worker_length) {
    return workspace + COUNTER_LENGTH + get_global_id(0) * worker_length;
}

// Returns false if no task is left. The last worker to finish resets the counter for the next
// launch.
INLINE bool take_task(global float *workspace, uint task_count, uint *task) {
    volatile global uint *counter = (volatile global uint *)workspace;
    *task = atomic_inc(counter);
    if (*task == task_count + get_global_size(0) - 1) atomic_xchg(counter, 0);
    return *task < task_count;
}

#endif
