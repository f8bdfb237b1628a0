// Kernels whose threads work together, for kernel_test.cc.
#define KERNEL extern "C" __global__ void
typedef long long int64_t;

KERNEL positions(int* out) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  out[block * blockDim.x + threadIdx.x] = ((blockIdx.z * 10 + blockIdx.y) * 10 + blockIdx.x) * 100 + threadIdx.x;
}

// Lanes leave the loop at different times, and must be together again for the shuffles.
KERNEL collatz(int* out) {
  int steps = 0;
  for (unsigned n = threadIdx.x + 1; n != 1; ++steps) n = n % 2 ? 3 * n + 1 : n / 2;
  int* row = out + threadIdx.x * 6;
  row[0] = __shfl_xor_sync(~0u, steps, 5);
  row[1] = __shfl_up_sync(~0u, steps, 3, 8);
  row[2] = __shfl_down_sync(~0u, steps, 3, 16);
  row[3] = __shfl_sync(~0u, steps, 9, 4);
  row[4] = __ballot_sync(~0u, steps % 2);
  row[5] = __any_sync(~0u, steps > 115) + 2 * __all_sync(~0u, steps > 3);
}

__device__ const short kPrimes[] = {2, 3, 5, 7, 11, 13, 17, -19};

__device__ __noinline__ int pick(const int* values, int i) { return values[i]; }

// The function reads local, shared and global memory through one generic pointer.
KERNEL spaces(int* out, const int* in) {
  __shared__ int shared[32];
  int local[8];
  for (int i = 0; i < 8; ++i) local[i] = kPrimes[(i + threadIdx.x) % 8];
  shared[threadIdx.x] = 100 + threadIdx.x;
  __syncwarp();
  out[threadIdx.x] = pick(threadIdx.x % 3 == 0 ? local : threadIdx.x % 3 == 1 ? shared : in, threadIdx.x / 4);
}

KERNEL row_sums(float* out, const float4* __restrict__ in, int64_t quads) {
  extern __shared__ float partial[];
  float sum = 0;
  for (int64_t i = threadIdx.x; i < quads; i += blockDim.x) {
    const float4 v = in[blockIdx.x * quads + i];
    sum += v.x + 2 * v.y + 3 * v.z + 4 * v.w;
  }
  for (int distance = 16; distance; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < blockDim.x / 32; ++warp) sum += partial[warp];
  out[blockIdx.x] = sum;
}

__device__ unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

template <int kBytes>
__device__ void copy_async(void* to, const void* from, int read_bytes = kBytes) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)), "l"(from), "n"(kBytes),
               "r"(read_bytes)
               : "memory");
}

// Each thread copies 4, 8 and 16 bytes, of which the last are cut short, by its index.
KERNEL zero_fill(uint4* out, const char* in) {
  __shared__ uint4 stage[32][2];
  char* mine = reinterpret_cast<char*>(stage[threadIdx.x]);
  copy_async<16>(mine, in, threadIdx.x % 17);
  copy_async<8>(mine + 16, in + 16);
  copy_async<4>(mine + 24, in + 24);
  copy_async<4>(mine + 28, in + 28, 0);
  asm volatile("cp.async.wait_all;" ::: "memory");
  out[2 * threadIdx.x] = stage[threadIdx.x][0];
  out[2 * threadIdx.x + 1] = stage[threadIdx.x][1];
}

#define MMA(form, d, a, b)                                                                        \
  asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                            \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

__device__ void store_tile(float* c, const float* sums) {
  for (int i = 0; i < 4; ++i) c[(threadIdx.x / 4 + i / 2 * 8) * 8 + threadIdx.x % 4 * 2 + i % 2] = sums[i];
}

// One warp multiplies 16 x 16·steps by 16·steps x 8, both row-major, with two stages of copies in flight.
KERNEL half_product(float* c, const short* a, const short* b, int64_t steps, int64_t is_bf16) {
  __shared__ __align__(16) short a_tiles[2][16][16], b_tiles[2][16][8];
  const int lane = threadIdx.x;
  float sums[4] = {};
  for (int step = -1; step < steps; ++step) {
    if (const int next = step + 1; next < steps) {
      copy_async<16>(&a_tiles[next % 2][lane / 2][lane % 2 * 8], a + (lane / 2 * steps + next) * 16 + lane % 2 * 8);
      copy_async<8>(&b_tiles[next % 2][lane / 2][lane % 2 * 4], b + next * 128 + lane * 4);
    }
    asm volatile("cp.async.commit_group; cp.async.wait_group 1;" ::: "memory");
    __syncthreads();
    if (step < 0) continue;
    unsigned x[4], y[2];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(shared_address(&a_tiles[step % 2][lane % 16][lane / 16 * 8])));
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(y[0]), "=r"(y[1])
                 : "r"(shared_address(b_tiles[step % 2][lane % 16])));
    if (is_bf16) {
      MMA("m16n8k16.row.col.f32.bf16.bf16.f32", sums, x, y);
    } else {
      MMA("m16n8k16.row.col.f32.f16.f16.f32", sums, x, y);
    }
    __syncthreads();
  }
  store_tile(c, sums);
}

// 16 x 8 by 8 x 8.
KERNEL tf32_product(float* c, const unsigned* a, const unsigned* b) {
  const int group = threadIdx.x / 4, member = threadIdx.x % 4;
  a += group * 8 + member;
  b += member * 8 + group;
  const unsigned x[4] = {a[0], a[64], a[4], a[68]}, y[2] = {b[0], b[32]};
  float sums[4] = {};
  MMA("m16n8k8.row.col.f32.tf32.tf32.f32", sums, x, y);
  store_tile(c, sums);
}
