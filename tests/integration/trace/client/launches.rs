//! The client's scenarios for `clscope capture`. Each prints results that a capture must not change.

use super::*;

const OUT_OF_ORDER_WITH_PROFILING: usize = 3;
const COPY_HOST_POINTER: usize = 1 << 5;
const HOST_NO_ACCESS: usize = 1 << 9;
/// In floats. No device needs a larger alignment of a sub-buffer.
const BLOCK_LENGTH: usize = 256;

/// The test provides `types.h`, with `real`, `Particle` and `Settings`.
const ARGUMENTS_SOURCE: &str = r#"#include <types.h>
kernel void mixed(global Particle *particles, Settings settings, float4 shift, real factor,
                  local float *tile, global float *absent, constant float *weights,
                  global float *x, global const float *x_again, global const float *low,
                  global float *high) {
    int i = get_global_id(1) * 16 + get_global_id(0) - 16;
    tile[get_local_id(0)] = weights[i] * factor;
    barrier(CLK_LOCAL_MEM_FENCE);
    particles[i].mass += sin(tile[7 - get_local_id(0)]) * settings.scale + shift.w + BIAS;
    particles[i].id += settings.step + (absent == 0);
    x[i] = x_again[i] + 1.5f;
    high[i] = low[256 + i] * 3 + low[i];
}
kernel void resample(read_only image2d_t input, write_only image2d_t output, sampler_t sampler) {
    int2 p = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(output, p, read_imagef(input, sampler, (convert_float2(p) + 3.5f) / 8) * 0.3f);
}
kernel void cast(global uchar *output, global const uchar *input) {
    int i = get_global_id(0);
    ((global float *)output)[i] = exp(((global const float *)input)[i]);
}
kernel void shift(global int *middle) { middle[get_global_id(0)] = middle[-1] + 1; }
kernel void chase(global ulong *links) { *(global int *)links[0] = 5; }
"#;
const STEP_SOURCE: &str =
    "kernel void advance(global int *x, int step) { x[get_global_id(0)] += step; }
     kernel void assign(global int *x, int value) { x[get_global_id(0)] = value; }";

fn set_argument<T>(kernel: usize, index: usize, value: &T) {
    assert_eq!(
        cl!(clSetKernelArg(
            kernel,
            index,
            size_of::<T>(),
            address_of(value)
        )) as i32,
        0
    );
}

/// `geometry` has the offset, the global size and the local size.
fn launch_2d_kernel(queue: usize, kernel: usize, geometry: [[usize; 2]; 3]) {
    let [offset, global, local] = geometry.each_ref().map(address_of);
    assert_eq!(
        cl!(clEnqueueNDRangeKernel(
            queue, kernel, 2, offset, global, local, 0, 0, 0
        )) as i32,
        0
    );
}

fn print_checksum(queue: usize, buffer: usize) {
    let size_bytes = info!(clGetMemObjectInfo(buffer, 0x1102)).1;
    let mut words = vec![0u32; size_bytes / 4];
    cl!(clFinish(queue));
    cl!(clEnqueueReadBuffer(
        queue,
        buffer,
        1,
        0,
        size_bytes,
        mut_address_of(&mut words[..]),
        0,
        0,
        0
    ));
    println!(
        "checksum: {}",
        words.iter().map(|word| u64::from(*word)).sum::<u64>()
    );
}

fn generate_floats(count: usize) -> Vec<f32> {
    (0..count)
        .map(|index| (index as f32 * 0.37).sin())
        .collect()
}

impl Client {
    fn upload_buffer<T>(self, data: &[T], flags: usize) -> usize {
        cl!(clCreateBuffer(
            self.context,
            flags | COPY_HOST_POINTER,
            size_of_val(data),
            address_of(data),
            0
        ))
    }

    /// An 8x8 RGBA image of floats.
    fn upload_image(self) -> usize {
        let (format, pixels) = ([0x10B5u32, 0x10DE], generate_floats(8 * 8 * 4));
        cl!(clCreateImage2D(
            self.context,
            COPY_HOST_POINTER,
            address_of(&format),
            8,
            8,
            0,
            address_of(&pixels[..]),
            0
        ))
    }

    pub(super) fn pass_every_argument_kind(self) {
        let program = self.build_program(ARGUMENTS_SOURCE, "-I headers -D BIAS=0.25f");
        let queue = self.create_queue(0);
        let upload_floats = |count, flags| self.upload_buffer(&generate_floats(count), flags);
        let [particles, x, pool] = [2, 1, 4].map(|blocks| upload_floats(blocks * BLOCK_LENGTH, 0));
        let create_sub_buffer = |first_block: usize| {
            let region = [first_block, 2].map(|blocks| blocks * BLOCK_LENGTH * 4);
            cl!(clCreateSubBuffer(pool, 0, 0x1220, address_of(&region), 0))
        };
        let mixed = create_kernel(program, "mixed");
        set_argument(mixed, 0, &particles);
        set_argument(mixed, 1, &[7, 0.5f32.to_bits()]);
        set_argument(mixed, 2, &[1f32, 2.0, 3.0, 4.0]);
        set_argument(mixed, 3, &0.1f32);
        cl!(clSetKernelArg(mixed, 4, 32, 0));
        let weights = upload_floats(BLOCK_LENGTH, HOST_NO_ACCESS);
        for (index, handle) in
            (5..).zip([0, weights, x, x, create_sub_buffer(1), create_sub_buffer(2)])
        {
            set_argument(mixed, index, &handle);
        }
        launch_2d_kernel(queue, mixed, [[16, 0], [16, 16], [8, 1]]);

        let resample = create_kernel(program, "resample");
        let sampler = cl!(clCreateSampler(self.context, 1, 0x1133, 0x1140, 0));
        for (index, handle) in [self.upload_image(), self.upload_image(), sampler]
            .iter()
            .enumerate()
        {
            set_argument(resample, index, handle);
        }
        launch_2d_kernel(queue, resample, [[0, 0], [8, 8], [8, 1]]);

        let cast = create_kernel(program, "cast");
        let output = self.upload_buffer(&[0f32; BLOCK_LENGTH], 0);
        set_argument(cast, 0, &output);
        set_argument(cast, 1, &x);
        launch_kernel(queue, cast, BLOCK_LENGTH, 0, 0);

        let [values, links] = [0; 2].map(|_| cl!(clSVMAlloc(self.context, 1, 64, 0)));
        cl!(clEnqueueSVMMemFill(
            queue,
            values,
            address_of(&41i32),
            4,
            64,
            0,
            0,
            0
        ));
        cl!(clEnqueueSVMMemFill(
            queue,
            links,
            address_of(&values),
            8,
            64,
            0,
            0,
            0
        ));
        for (name, pointer, size) in [("shift", values + 12, 8), ("chase", links, 1)] {
            let kernel = create_kernel(program, name);
            cl!(clSetKernelArgSVMPointer(kernel, 0, pointer));
            launch_kernel(queue, kernel, size, 0, 0);
        }
        for buffer in [particles, x, pool, output] {
            print_checksum(queue, buffer);
        }
    }

    /// One small launch precedes 20 large ones, of which `assign`'s repeat the same result. They
    /// continue until `stop_path` exists.
    pub(super) fn launch_after_warm_up(self, stop_path: &str) {
        let program = self.build_program(STEP_SOURCE, "");
        let queue = self.create_queue(0);
        let [advance, assign] = ["advance", "assign"].map(|name| create_kernel(program, name));
        let [sums, values] = [0; 2].map(|_| self.upload_buffer(&[1i32; 4096], 0));
        set_argument(advance, 0, &sums);
        set_argument(assign, 0, &values);
        set_argument(assign, 1, &9i32);
        for step in (0i32..).take_while(|step| *step <= 20 || !std::fs::exists(stop_path).unwrap())
        {
            set_argument(advance, 1, &step);
            for kernel in [advance, assign] {
                launch_kernel(queue, kernel, if step == 0 { 4 } else { 4096 }, 0, 0);
            }
            cl!(clFinish(queue));
            std::thread::sleep(std::time::Duration::from_millis(if step > 20 {
                20
            } else {
                0
            }));
        }
        print_checksum(queue, sums);
    }

    /// A write, a launch and an overwrite from a second queue are all enqueued before the user
    /// event that they wait for is set.
    pub(super) fn launch_waiting_on_user_event(self) {
        let advance = create_kernel(self.build_program(STEP_SOURCE, ""), "advance");
        let [queue, other_queue] = [0; 2].map(|_| self.create_queue(OUT_OF_ORDER_WITH_PROFILING));
        let [buffer, copy] = [0; 2].map(|_| self.upload_buffer(&[1i32; 4096], 0));
        let gate = cl!(clCreateUserEvent(self.context, 0));
        let [mut filled, mut launched, mut copied] = [0usize; 3];
        let enqueue_fill = |queue, value: &i32, wait_event: &usize, event| {
            cl!(clEnqueueFillBuffer(
                queue,
                buffer,
                address_of(value),
                4,
                0,
                4 * 4096,
                1,
                address_of(wait_event),
                event
            ))
        };
        enqueue_fill(queue, &30, &gate, mut_address_of(&mut filled));
        set_argument(advance, 0, &buffer);
        set_argument(advance, 1, &12i32);
        launch_kernel(queue, advance, 4096, filled, mut_address_of(&mut launched));
        cl!(clEnqueueCopyBuffer(
            other_queue,
            buffer,
            copy,
            0,
            0,
            4 * 4096,
            1,
            address_of(&launched),
            mut_address_of(&mut copied)
        ));
        enqueue_fill(other_queue, &-1, &copied, 0);
        cl!(clFlush(queue));
        cl!(clSetUserEventStatus(gate, 0));
        print_checksum(other_queue, copy);
        println!(
            "command: {:x}",
            info!(clGetEventInfo(launched, 0x11D1)).1 as u32
        );
        println!(
            "profiling: {}",
            info!(clGetEventProfilingInfo(launched, 0x1283)).0
        );
        cl!(clReleaseEvent(launched));
    }

    /// Four threads add to one buffer through one queue.
    pub(super) fn launch_from_threads(self) {
        let program = self.build_program(STEP_SOURCE, "");
        let queue = self.create_queue(0);
        let buffer = self.upload_buffer(&[1i32; 4096], 0);
        std::thread::scope(|scope| {
            for step in 1..=4i32 {
                let advance = create_kernel(program, "advance");
                set_argument(advance, 0, &buffer);
                set_argument(advance, 1, &step);
                scope.spawn(move || {
                    (0..100).for_each(|_| _ = launch_kernel(queue, advance, 4096, 0, 0))
                });
            }
        });
        print_checksum(queue, buffer);
    }

    /// The kernel is in the second unit, and the units define `N` differently.
    pub(super) fn launch_linked_kernel(self) {
        let header = self.create_program("int scale(int x);");
        let units = [
            ("int scale(int x) { return x * N; }", c"-D N=3"),
            (
                "#include \"scale.h\"\nkernel void apply(global int *x) { x[get_global_id(0)] = scale(N); }",
                c"-D N=5",
            ),
        ];
        let objects = units.map(|(source, options)| {
            let program = self.create_program(source);
            let name = address_of(c"scale.h");
            cl!(clCompileProgram(
                program,
                0,
                0,
                address_of(options),
                1,
                address_of(&header),
                address_of(&name),
                0,
                0
            ));
            program
        });
        let program = cl!(clLinkProgram(
            self.context,
            0,
            0,
            0,
            2,
            address_of(&objects),
            0,
            0,
            0
        ));
        let (queue, apply) = (self.create_queue(0), create_kernel(program, "apply"));
        let buffer = self.upload_buffer(&[1i32; 64], 0);
        set_argument(apply, 0, &buffer);
        launch_kernel(queue, apply, 64, 0, 0);
        print_checksum(queue, buffer);
    }

    /// Returns a program that is made from the binary of another, as a kernel cache does.
    pub(super) fn reload_from_binary(self) -> usize {
        let original = self.build_program(KERNEL_SOURCE, "");
        let size_bytes = info!(clGetProgramInfo(original, 0x1165)).1;
        let mut binary = vec![0u8; size_bytes];
        let mut pointer = mut_address_of(&mut binary[..]);
        cl!(clGetProgramInfo(
            original,
            0x1166,
            8,
            mut_address_of(&mut pointer),
            0
        ));
        let program = cl!(clCreateProgramWithBinary(
            self.context,
            1,
            address_of(&self.device),
            address_of(&size_bytes),
            address_of(&pointer),
            0,
            0
        ));
        cl!(clBuildProgram(program, 0, 0, 0, 0, 0));
        program
    }

    /// Prints the seconds of one launch that changes a whole buffer, and the peak memory in KiB.
    pub(super) fn launch_on_large_buffer(self, buffer_mebibytes: usize) {
        let advance = create_kernel(self.build_program(STEP_SOURCE, ""), "advance");
        let (queue, buffer) = (
            self.create_queue(0),
            self.create_buffer(buffer_mebibytes << 20),
        );
        cl!(clEnqueueFillBuffer(
            queue,
            buffer,
            address_of(&7i32),
            4,
            0,
            buffer_mebibytes << 20,
            0,
            0,
            0
        ));
        set_argument(advance, 0, &buffer);
        set_argument(advance, 1, &1i32);
        cl!(clFinish(queue));
        let started_at = std::time::Instant::now();
        let code = launch_kernel(queue, advance, buffer_mebibytes << 18, 0, 0);
        cl!(clFinish(queue));
        let seconds = started_at.elapsed().as_secs_f64();
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status
            .split("VmHWM:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap();
        println!("launch: {code} {seconds} {peak}");
    }
}
