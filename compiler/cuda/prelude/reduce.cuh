// Combines one value from each of the threads that share a row, and gives all of them the same result.
template <typename T, typename Combine>
HELPER T reduce_warp(T value, Combine combine) {
#pragma unroll
  for (int bit = 16; bit > 0; bit /= 2) value = combine(value, (T)__shfl_xor_sync(0xffffffffU, +value, bit));
  return value;
}

// kThreads is one warp, or the whole block.
template <int kThreads, typename T, typename Combine>
HELPER T reduce_row(T value, Combine combine) {
  value = reduce_warp(value, combine);
  if constexpr (kThreads > 32) {
    __shared__ T partials[kThreads / 32];
    __syncthreads();  // an earlier reduction may still be reading them
    if (threadIdx.x % 32 == 0) partials[threadIdx.x / 32] = value;
    __syncthreads();
    value = partials[0];
#pragma unroll 1
    for (int warp = 1; warp < kThreads / 32; ++warp) value = combine(value, partials[warp]);
  }
  return value;
}
