// A minimal kernel whose launches can be counted.

kernel void count_launch(global uint *launch_count) {
    *launch_count += 1;
}
