//! The client's scenario for `clscope trace --replace`.

use super::*;

const SCALE_SOURCE: &str = "kernel void scale(global int *y, local int *t, int n) {
    t[get_local_id(0)] = FACTOR * n;
    y[get_global_id(0)] = t[get_local_id(0)];
}";

impl Client {
    /// Launches two builds of one kernel with several sizes, and prints each output's last value.
    pub(super) fn run_variants(self) {
        let queue = self.create_queue(0);
        let buffer = self.create_buffer(4 * ELEMENT_COUNT);
        let mut results = Vec::new();
        for (factor, sizes) in [
            (3, &[[64, 8]][..]),
            (2, &[[256, 8], [256, 8], [256, 8], [72, 8], [64, 4]]),
        ] {
            let program = self.build_program(SCALE_SOURCE, &format!("-D FACTOR={factor}"));
            for [global_size, local_size] in sizes {
                let kernel = create_kernel(program, "scale");
                cl!(clSetKernelArg(kernel, 0, 8, address_of(&buffer)));
                cl!(clSetKernelArg(kernel, 1, 4 * local_size, 0));
                cl!(clSetKernelArg(kernel, 2, 4, address_of(&5i32)));
                let [global, local] = [global_size, local_size].map(address_of);
                cl!(clEnqueueNDRangeKernel(
                    queue, kernel, 1, 0, global, local, 0, 0, 0
                ));
                let mut value = 0i32;
                let (offset, pointer) = (4 * (global_size - 1), mut_address_of(&mut value));
                cl!(clEnqueueReadBuffer(
                    queue, buffer, 1, offset, 4, pointer, 0, 0, 0
                ));
                results.push(value);
                cl!(clReleaseKernel(kernel));
            }
            cl!(clReleaseProgram(program));
        }
        cl!(clReleaseMemObject(buffer));
        cl!(clReleaseCommandQueue(queue));
        println!("results: {results:?}");
    }
}
