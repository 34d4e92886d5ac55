//! An OpenCL program for tracing. It uses `std` alone, and opens the loader at run time, as OpenCV
//! does.
//!
//! Its arguments are scenarios, run in order. `LOADER` names another loader than the system's.

#![allow(unsafe_code, clippy::undocumented_unsafe_blocks, clippy::unwrap_used)]

use std::ffi::{CString, c_char};
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: i32) -> usize;
    fn dlsym(library: usize, name: *const c_char) -> usize;
    safe fn fork() -> i32;
    fn close(descriptor: i32) -> i32;
    safe fn waitpid(pid: i32, status: &mut i32, options: i32) -> i32;
    safe fn _exit(status: i32) -> !;
}

const KERNEL_SOURCE: &str =
    "kernel void add(global int *x, int n) { x[get_global_id(0)] += n; }\nkernel void tiny() {}\n";
const SLOW_SOURCE: &str = "kernel void slow() { for (volatile int i = 0; i < 20000000; i++) {} }";
const ELEMENT_COUNT: usize = 256;

static LOADER: LazyLock<usize> = LazyLock::new(|| {
    let name = CString::new(std::env::var("LOADER").unwrap_or("libOpenCL.so.1".into())).unwrap();
    unsafe { dlopen(name.as_ptr(), 1) }
});
static CALLBACK_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Calls an OpenCL function, all of whose arguments fit a register.
macro_rules! cl {
    ($name:ident($($argument:expr),*)) => {{
        static FUNCTION: LazyLock<usize> = LazyLock::new(|| unsafe {
            dlsym(*LOADER, concat!(stringify!($name), "\0").as_ptr().cast())
        });
        let function: extern "C" fn($(cl!(@type $argument)),*) -> usize =
            unsafe { std::mem::transmute(*FUNCTION) };
        function($($argument),*)
    }};
    (@type $argument:expr) => { usize };
}

fn address_of<T: ?Sized>(value: &T) -> usize {
    std::ptr::from_ref(value).cast::<u8>() as usize
}

fn mut_address_of<T: ?Sized>(value: &mut T) -> usize {
    std::ptr::from_mut(value).cast::<u8>() as usize
}

/// The status and value of a `clGet*Info` call that returns one number.
macro_rules! info {
    ($name:ident($($argument:expr),*)) => {{
        let mut value = 0usize;
        (cl!($name($($argument,)* 8, mut_address_of(&mut value), 0)) as i32, value)
    }};
}

// Declared after the macros that it uses.
mod launches;
mod scenarios;
mod variants;

#[derive(Clone, Copy)]
struct Client {
    device: usize,
    context: usize,
}

impl Client {
    fn new() -> Self {
        let mut platforms = [0usize; 16];
        let mut device = 0usize;
        cl!(clGetPlatformIDs(16, mut_address_of(&mut platforms), 0));
        let has_device = |platform: usize| {
            cl!(clGetDeviceIDs(
                platform,
                0xFFFF_FFFF,
                1,
                mut_address_of(&mut device),
                0
            )) as i32
                == 0
        };
        assert!(
            platforms
                .into_iter()
                .filter(|platform| *platform != 0)
                .any(has_device),
            "no device"
        );
        Self {
            device,
            context: cl!(clCreateContext(0, 1, address_of(&device), 0, 0, 0)),
        }
    }

    fn create_queue(self, flags: usize) -> usize {
        cl!(clCreateCommandQueue(self.context, self.device, flags, 0))
    }

    fn create_program(self, source: &str) -> usize {
        // In two parts, of which only the first has a length.
        let half = source.len() / 2;
        let source = CString::new(source).unwrap();
        let parts = [source.as_ptr() as usize, source.as_ptr() as usize + half];
        let lengths = [half, 0];
        cl!(clCreateProgramWithSource(
            self.context,
            2,
            address_of(&parts),
            address_of(&lengths),
            0
        ))
    }

    fn build_program(self, source: &str, options: &str) -> usize {
        let program = self.create_program(source);
        let options = CString::new(options).unwrap();
        println!(
            "build: {}",
            cl!(clBuildProgram(program, 0, 0, address_of(&*options), 0, 0)) as i32
        );
        program
    }

    fn create_buffer(self, byte_count: usize) -> usize {
        cl!(clCreateBuffer(self.context, 1, byte_count, 0, 0))
    }

    /// Adds 1 to a zeroed buffer `launch_count` times, and prints the sum.
    fn run_add_kernel(self, program: usize, launch_count: usize) {
        let queue = self.create_queue(0);
        let add = create_kernel(program, "add");
        let buffer = self.create_buffer(4 * ELEMENT_COUNT);
        let mut data = [0i32; ELEMENT_COUNT];
        cl!(clEnqueueWriteBuffer(
            queue,
            buffer,
            1,
            0,
            4 * ELEMENT_COUNT,
            address_of(&data),
            0,
            0,
            0
        ));
        cl!(clSetKernelArg(add, 0, 8, address_of(&buffer)));
        cl!(clSetKernelArg(add, 1, 4, address_of(&1i32)));
        for _ in 0..launch_count {
            launch_kernel(queue, add, ELEMENT_COUNT, 0, 0);
        }
        cl!(clEnqueueReadBuffer(
            queue,
            buffer,
            1,
            0,
            4 * ELEMENT_COUNT,
            mut_address_of(&mut data),
            0,
            0,
            0
        ));
        println!("sum: {}", data.iter().sum::<i32>());
        cl!(clReleaseMemObject(buffer));
        cl!(clReleaseKernel(add));
        cl!(clReleaseCommandQueue(queue));
    }
}

fn create_kernel(program: usize, name: &str) -> usize {
    let mut code = 0i32;
    let c_name = CString::new(name).unwrap();
    let kernel = cl!(clCreateKernel(
        program,
        address_of(&*c_name),
        mut_address_of(&mut code)
    ));
    if code != 0 {
        println!("kernel {name} not found: {code}");
    }
    kernel
}

fn launch_kernel(
    queue: usize,
    kernel: usize,
    global_size: usize,
    wait_event: usize,
    event: usize,
) -> i32 {
    let (count, list) = if wait_event == 0 {
        (0, 0)
    } else {
        (1, address_of(&wait_event))
    };
    cl!(clEnqueueNDRangeKernel(
        queue,
        kernel,
        1,
        0,
        address_of(&global_size),
        0,
        count,
        list,
        event
    )) as i32
}

unsafe fn query_driver_directly(library: &str) -> Option<i32> {
    type Function = extern "C" fn(usize, usize, usize, usize, usize) -> usize;
    let call = |function: usize, a, b| unsafe {
        std::mem::transmute::<usize, Function>(function)(a, b, 0, 0, 0)
    };
    let name = CString::new(library).unwrap();
    let mut platform = 0usize;
    let get_function_address = unsafe {
        dlsym(
            dlopen(name.as_ptr(), 1),
            c"clGetExtensionFunctionAddress".as_ptr(),
        )
    };
    call(
        call(
            get_function_address,
            address_of(c"clIcdGetPlatformIDsKHR"),
            0,
        ),
        1,
        mut_address_of(&mut platform),
    );
    (platform != 0).then(|| {
        call(
            unsafe { (**(platform as *const *const [usize; 2]))[1] },
            platform,
            0x7777,
        ) as i32
    })
}

fn wait_until(is_done: impl Fn() -> bool) {
    while !is_done() {
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
}

pub fn run_scenarios(mut arguments: impl Iterator<Item = String>) {
    let client = LazyLock::new(Client::new);
    while let Some(scenario) = arguments.next() {
        let mut next_argument = || arguments.next().unwrap();
        match &*scenario {
            "add" => client.run_add_kernel(
                client.build_program(KERNEL_SOURCE, "-D UNUSED=1"),
                next_argument().parse().unwrap(),
            ),
            "slow" => {
                let queue = client.create_queue(0);
                let slow = create_kernel(client.build_program(SLOW_SOURCE, ""), "slow");
                for _ in 0..30 {
                    launch_kernel(queue, slow, 1, 0, 0);
                    cl!(clFinish(queue));
                }
            }
            "threads" => {
                let program = client.build_program(KERNEL_SOURCE, "");
                let client = *client;
                std::thread::scope(|scope| {
                    for _ in 0..4 {
                        scope.spawn(|| client.run_add_kernel(program, 500));
                    }
                });
            }
            "observe" => client.print_observable_state(),
            "lists" => client.print_queue_properties(),
            "steps" => client.build_in_steps(),
            "arguments" => client.pass_every_argument_kind(),
            "warm-up" => client.launch_after_warm_up(&next_argument()),
            "gated" => client.launch_waiting_on_user_event(),
            "contended" => client.launch_from_threads(),
            "linked" => client.launch_linked_kernel(),
            "from-binary" => client.run_add_kernel(client.reload_from_binary(), 2),
            "large" => client.launch_on_large_buffer(next_argument().parse().unwrap()),
            "variants" => client.run_variants(),
            "allocate" => client.allocate_buffers(),
            "time" => client.time_launches(
                next_argument().parse().unwrap(),
                next_argument().parse().unwrap(),
                &next_argument(),
            ),
            // A file, its options, and a kernel to launch, whose arguments are buffers.
            "build" => {
                let program = client.build_program(
                    &std::fs::read_to_string(next_argument()).unwrap(),
                    &next_argument(),
                );
                let queue = client.create_queue(0);
                let kernel = create_kernel(program, &next_argument());
                if kernel != 0 {
                    for index in 0..info!(clGetKernelInfo(kernel, 0x1191)).1 {
                        cl!(clSetKernelArg(
                            kernel,
                            index,
                            8,
                            address_of(&client.create_buffer(4096))
                        ));
                    }
                    launch_kernel(queue, kernel, 1, 0, 0);
                    cl!(clFinish(queue));
                }
            }
            // The child only makes a query, since the driver's threads do not survive the fork.
            "fork" => match (client.device, fork()) {
                (device, 0) => _exit(-info!(clGetDeviceInfo(device, 0x7777)).0),
                (_, child) => {
                    let mut status = 0;
                    waitpid(child, &mut status, 0);
                    println!("child: {}", status >> 8);
                }
            },
            // The deprecated extension lookup, which makes ocl-icd iterate over its drivers.
            "extension" => {
                let heap_filler: Vec<Vec<u8>> = (0..100)
                    .map(|_| vec![client.device as u8 | 1; 24])
                    .collect();
                println!(
                    "{}: {}",
                    heap_filler.len(),
                    cl!(clGetExtensionFunctionAddress(address_of(c"clAbsentPOCL")))
                );
            }
            // Acts as a loader that truncates its driver list as CUDA's does, and sends each driver
            // an invalid query.
            "list" => {
                let list = std::env::var("OCL_ICD_FILENAMES").unwrap();
                let first = list.split(':').next().unwrap();
                println!("children get {first}");
                unsafe { std::env::set_var("OCL_ICD_FILENAMES", first) };
                // The first pass loads every driver, and the second makes the program's own
                // queries.
                for library in list.split(':') {
                    unsafe { query_driver_directly(library) };
                }
                for library in list.split(':') {
                    println!("answer: {:?}", unsafe { query_driver_directly(library) });
                }
            }
            "close" => {
                for descriptor in 3..64 {
                    unsafe { close(descriptor) };
                }
            }
            "load" => println!("loaded: {}", *LOADER != 0),
            "touch" => std::fs::write(next_argument(), "").unwrap(),
            "await" => {
                let path = next_argument();
                wait_until(|| std::fs::exists(&path).unwrap());
            }
            "abort" => std::process::abort(),
            "exit" => std::process::exit(next_argument().parse().unwrap()),
            _ => panic!("unknown scenario `{scenario}`"),
        }
    }
}

#[allow(dead_code)]
fn main() {
    run_scenarios(std::env::args().skip(1));
}
