__device__ void compute(Arguments a) {
  const int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= a.rows * a.width) return;
  a.x[i] = a.gain * copysignf(fmaxf(fabsf(a.x[i]) - a.limits[i % a.width], 0), a.x[i]);
}
