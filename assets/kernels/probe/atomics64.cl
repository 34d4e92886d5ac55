#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable

// Every addition carries into the upper word.
kernel void probe(volatile global ulong *totals, ulong step) {
    atom_add(&totals[0], step);
    ulong expected, actual = totals[1];
    do {
        expected = actual;
        actual = atom_cmpxchg(&totals[1], expected, expected + step);
    } while (actual != expected);
}
