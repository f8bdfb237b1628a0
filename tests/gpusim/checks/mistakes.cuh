// Kernels for hostility_test.cc. Most are wrong on purpose, in ways that a GPU often forgives.
#define KERNEL extern "C" __global__ void
typedef long long int64_t;

KERNEL produce(int* out, int64_t value) { out[threadIdx.x] = value; }
KERNEL consume(int* out, const int* in) { out[threadIdx.x] = in[threadIdx.x] + 1; }
KERNEL every_other_byte(char* out) { out[2 * threadIdx.x] = 1; }
KERNEL read_vector(float4* out, const float4* in) { *out = *in; }
KERNEL unknown_form(int* out) { asm volatile("pmevent 3;"); }
KERNEL unknown_modifier(unsigned* out) { asm("cvt.rn.relu.f16x2.f32 %0, %1, %1;" : "=r"(*out) : "f"(1.0f)); }
KERNEL __launch_bounds__(64) bounded() {}

KERNEL read_shared(int* out, int64_t index) {
  __shared__ int cells[64];
  if (threadIdx.x == 99) cells[out[0]] = 0;
  __syncthreads();
  *out = cells[index];
}

KERNEL no_barrier(int* out) {
  __shared__ volatile int cells[64];
  cells[threadIdx.x] = 7;
  out[threadIdx.x] = cells[threadIdx.x ^ 32];
}

KERNEL split_barrier(int* out) {
  if (threadIdx.x % 2) {
    asm volatile("bar.sync 0; // odd" ::: "memory");
    out[0] = 1;
  } else {
    out[1] = 1;
    asm volatile("bar.sync 0; // even" ::: "memory");
  }
}

// Copies in two groups, and waits for the first only.
KERNEL early_read(int* out, const int* in) {
  __shared__ volatile int cells[2];
  cells[1] = 0;
  for (int i = 0; i < 2; ++i) {
    const unsigned to = __cvta_generic_to_shared(const_cast<int*>(cells + i));
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;" ::"r"(to), "l"(in) : "memory");
  }
  asm volatile("cp.async.wait_group 1;" ::: "memory");
  out[0] = cells[0];
  out[1] = cells[1];
}

KERNEL many_registers(volatile float* data) {
  float values[100];
#pragma unroll
  for (int i = 0; i < 100; ++i) values[i] = data[i];
#pragma unroll
  for (int i = 0; i < 100; ++i) data[i] = values[99 - i];
}
