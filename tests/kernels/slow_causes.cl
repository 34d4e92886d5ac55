// Ten kernels with one known cause of slowness each, and their fixed versions. The comment at the
// end of a line names the finding that must point at it.

kernel void scalar_loop(global float *y, global const float *x, global const int *n) {
  float sum = 0;
  for (int k = 0; k < n[get_global_id(0)]; k++) // scalar-loop
    sum += x[k] * x[k];
  y[get_global_id(0)] = sum;
}

kernel void scalar_loop_fixed(global float16 *y, global const float16 *x, global const int *n) {
  float16 sum = 0;
  for (int k = 0; k < n[get_global_id(0)] / 16; k++)
    sum += x[k] * x[k];
  y[get_global_id(0)] = sum;
}

kernel void narrow_vectors(global float4 *y, global const float4 *x, global const int *n) {
  float4 product = 1;
  for (int k = 0; k < n[get_global_id(0)]; k++) // narrow-vectors
    product *= x[k];
  y[get_global_id(0)] = product;
}

kernel void narrow_vectors_fixed(global float8 *y, global const float8 *x, global const int *n) {
  float8 product = 1;
  for (int k = 0; k < n[get_global_id(0)]; k++)
    product *= x[k];
  y[get_global_id(0)] = product;
}

kernel void gathers(global float *restrict y, global const float *restrict x, global const int *restrict index) {
  size_t i = get_global_id(0);
  y[i] = 2 * x[index[i]]; // gathers
}

kernel void gathers_fixed(global float *restrict y, global const float *restrict sorted_x) {
  size_t i = get_global_id(0);
  y[i] = 2 * sorted_x[i];
}

#define CORRELATE(COUNT) \
  float8 sums[COUNT] = {0}; \
  for (int k = 0; k < n[get_global_id(0)]; k++) \
    _Pragma("unroll") for (int j = 0; j < COUNT; j++) sums[j] += x[k] * x[k + j]; \
  _Pragma("unroll") for (int j = 0; j < COUNT; j++) y[get_global_id(0) * COUNT + j] = sums[j];

kernel void spills(global float8 *y, global const float8 *x, global const int *n) {
  CORRELATE(40) // spills
}

kernel void spills_fixed(global float8 *y, global const float8 *x, global const int *n) {
  CORRELATE(8)
}

__attribute__((noinline)) float8 blend(float8 a, float8 b) { return a * b + 1.0f; }

kernel void function_call(global float8 *y, global const float8 *x, global const int *n) {
  float8 sum = 0;
  for (int k = 0; k < n[get_global_id(0)]; k++)
    sum = blend(sum, x[k]); // function-call
  y[get_global_id(0)] = sum;
}

kernel void function_call_fixed(global float8 *y, global const float8 *x, global const int *n) {
  float8 sum = 0;
  for (int k = 0; k < n[get_global_id(0)]; k++)
    sum = sum * x[k] + 1.0f;
  y[get_global_id(0)] = sum;
}

kernel void math_function(global float *restrict y, global const float *restrict x) {
  size_t i = get_global_id(0);
  y[i] = pow(x[i], 3.0f); // math-function
}

kernel void math_function_fixed(global float *restrict y, global const float *restrict x) {
  size_t i = get_global_id(0);
  y[i] = x[i] * x[i] * x[i];
}

kernel void integer_division(global uint *restrict y, global const uint *restrict x, uint width) {
  size_t i = get_global_id(0);
  y[i] = x[i] / width; // integer-division
}

kernel void integer_division_fixed(global uint *restrict y, global const uint *restrict x) {
  size_t i = get_global_id(0);
  y[i] = x[i] / 512;
}

kernel void float_division(global float *restrict y, global const float *restrict x, float scale) {
  size_t i = get_global_id(0);
  y[i] = x[i] / scale; // float-division
}

kernel void float_division_fixed(global float *restrict y, global const float *restrict x, float scale) {
  size_t i = get_global_id(0);
  y[i] = x[i] * (1 / scale);
}

kernel void double_precision(global float *restrict y, global const float *restrict x) {
  size_t i = get_global_id(0);
  y[i] = 0.1 * x[i] + 0.3; // double-precision
}

kernel void double_precision_fixed(global float *restrict y, global const float *restrict x) {
  size_t i = get_global_id(0);
  y[i] = 0.1f * x[i] + 0.3f;
}

kernel void atomics(global int *total, global const int *x, global const int *n) {
  for (int k = 0; k < n[get_global_id(0)]; k++)
    atomic_add(total, x[k]); // atomics
}

kernel void atomics_fixed(global int *total, global const int *x, global const int *n) {
  int sum = 0;
  for (int k = 0; k < n[get_global_id(0)]; k++)
    sum += x[k];
  atomic_add(total, sum);
}
