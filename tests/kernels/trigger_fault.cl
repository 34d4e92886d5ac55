// Valid OpenCL C. The faulty driver fails on the function's name.
int trigger_fault(int n) { return n + 1; }

kernel void count(global int *values) { values[0] = trigger_fault(values[1]); }
