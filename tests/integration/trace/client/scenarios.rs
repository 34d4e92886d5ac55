//! The scenarios that take more than a few calls.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::{
    CALLBACK_COUNT, Client, KERNEL_SOURCE, LOADER, address_of, create_kernel, dlsym, launch_kernel,
    mut_address_of, wait_until,
};

impl Client {
    /// Prints every observable result that a tracer could change.
    pub(super) fn print_observable_state(self) {
        extern "C" fn count_callback(_: usize, _: usize) {
            CALLBACK_COUNT.fetch_add(1, SeqCst);
        }
        let queue = self.create_queue(0);
        let program = self.create_program(KERNEL_SOURCE);
        cl!(clBuildProgram(
            program,
            0,
            0,
            0,
            count_callback as *const () as usize,
            0
        ));
        wait_until(|| CALLBACK_COUNT.load(SeqCst) == 1);
        let tiny = create_kernel(program, "tiny");
        let mut event = 0usize;
        println!(
            "properties: {:?}",
            info!(clGetCommandQueueInfo(queue, 0x1093))
        );
        let user_event = cl!(clCreateUserEvent(self.context, 0));
        println!(
            "launch: {}",
            launch_kernel(queue, tiny, 1, user_event, mut_address_of(&mut event))
        );
        println!(
            "references while it waits: {:?}",
            info!(clGetEventInfo(event, 0x11D2))
        );
        cl!(clSetUserEventStatus(user_event, 0));
        cl!(clFinish(queue));
        println!("status: {:?}", info!(clGetEventInfo(event, 0x11D3)));
        println!(
            "profiling, not requested: {}",
            info!(clGetEventProfilingInfo(event, 0x1283)).0
        );
        cl!(clReleaseCommandQueue(queue));
        println!(
            "profiling, after its queue: {}",
            info!(clGetEventProfilingInfo(event, 0x1283)).0
        );

        let profiled = self.create_queue(2);
        println!(
            "properties: {:?}",
            info!(clGetCommandQueueInfo(profiled, 0x1093))
        );
        launch_kernel(profiled, tiny, 1, 0, mut_address_of(&mut event));
        cl!(clFinish(profiled));
        println!(
            "profiling, requested: {}",
            info!(clGetEventProfilingInfo(event, 0x1283)).0
        );
        let mut sentinel = 7usize;
        println!(
            "without arguments: {}, {sentinel}",
            launch_kernel(
                profiled,
                create_kernel(program, "add"),
                1,
                0,
                mut_address_of(&mut sentinel)
            )
        );
        create_kernel(program, "absent");
        println!("no queue: {}", launch_kernel(0, tiny, 1, 0, 0));

        let buffer = self.create_buffer(64);
        cl!(clSetMemObjectDestructorCallback(
            buffer,
            count_callback as *const () as usize,
            0
        ));
        cl!(clEnqueueWriteBuffer(
            profiled,
            buffer,
            0,
            0,
            4,
            address_of(&CALLBACK_COUNT),
            0,
            0,
            0
        ));
        cl!(clReleaseMemObject(buffer));
        cl!(clFinish(profiled));
        wait_until(|| CALLBACK_COUNT.load(SeqCst) == 2);
    }

    /// The same for the calls of OpenCL 2.0 and later.
    pub(super) fn print_queue_properties(self) {
        for list in [
            &[][..],
            &[0usize],
            &[0x1093, 0, 0],
            &[0x1093, 2, 0],
            &[0x7777, 1, 0],
        ] {
            let mut code = 0i32;
            let mut size = 0usize;
            let mut values = [0usize; 5];
            let properties = if list.is_empty() { 0 } else { address_of(list) };
            let queue = cl!(clCreateCommandQueueWithProperties(
                self.context,
                self.device,
                properties,
                mut_address_of(&mut code)
            ));
            let query_status = cl!(clGetCommandQueueInfo(
                queue,
                0x1098,
                40,
                mut_address_of(&mut values),
                mut_address_of(&mut size)
            )) as i32;
            println!(
                "{list:?}: {code} {:?} {query_status} {size} {values:?}",
                info!(clGetCommandQueueInfo(queue, 0x1093))
            );
        }
    }

    /// Compiles with a header, links, and builds the result again from its binary.
    pub(super) fn build_in_steps(self) {
        let header = self.create_program("#define STEP 1\n");
        let name = address_of(c"sub/step.h");
        let object = self.create_program(&format!(
            "#include \"sub/step.h\"\n{}",
            KERNEL_SOURCE.replace("+= n", "+= n * STEP")
        ));
        println!(
            "compile: {}",
            cl!(clCompileProgram(
                object,
                0,
                0,
                0,
                1,
                address_of(&header),
                address_of(&name),
                0,
                0
            )) as i32
        );
        let linked = cl!(clLinkProgram(
            self.context,
            0,
            0,
            0,
            1,
            address_of(&object),
            0,
            0,
            0
        ));
        let mut binary = vec![0u8; info!(clGetProgramInfo(linked, 0x1165)).1];
        let size = binary.len();
        let start = mut_address_of(&mut binary[..]);
        cl!(clGetProgramInfo(linked, 0x1166, 8, address_of(&start), 0));
        let loaded = cl!(clCreateProgramWithBinary(
            self.context,
            1,
            address_of(&self.device),
            address_of(&size),
            address_of(&start),
            0,
            0
        ));
        cl!(clBuildProgram(loaded, 0, 0, 0, 0, 0));
        self.run_add_kernel(loaded, 2);
    }

    /// Allocates a peak of 3 MiB, and 1 MiB at the end, through a sub-buffer.
    pub(super) fn allocate_buffers(self) {
        let small = self.create_buffer(1 << 20);
        let large = self.create_buffer(2 << 20);
        cl!(clCreateSubBuffer(
            small,
            1,
            0x1220,
            address_of(&[0usize, 4096]),
            0
        ));
        cl!(clRetainMemObject(large));
        for buffer in [small, large, large] {
            cl!(clReleaseMemObject(buffer));
        }
        self.create_buffer(1 << 19);
    }

    /// Prints the nanoseconds for each launch, with a wait after every `batch`. With `mode` "flag"
    /// its queue has profiling enabled, and with "events" it also reads each launch's times, which
    /// is the minimum work of any tracer.
    pub(super) fn time_launches(self, launch_count: usize, batch_size: usize, mode: &str) {
        let queue = self.create_queue(if mode == "plain" { 0 } else { 2 });
        let tiny = create_kernel(self.build_program(KERNEL_SOURCE, ""), "tiny");
        let mut events = vec![0usize; if mode == "events" { batch_size } else { 0 }];
        let mut run = |launch_count: usize| {
            for _ in 0..launch_count.div_ceil(batch_size) {
                for index in 0..batch_size {
                    launch_kernel(
                        queue,
                        tiny,
                        1,
                        0,
                        events.get_mut(index).map_or(0, mut_address_of),
                    );
                }
                cl!(clFinish(queue));
                for &event in &events {
                    for time in [0x1282, 0x1283] {
                        info!(clGetEventProfilingInfo(event, time));
                    }
                    cl!(clReleaseEvent(event));
                }
            }
        };
        run(batch_size);
        let started_at = Instant::now();
        run(launch_count - batch_size);
        println!(
            "nanoseconds: {}",
            started_at.elapsed().as_nanos() / (launch_count - batch_size) as u128
        );
    }
}
