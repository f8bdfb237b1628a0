// One warp's two products in attention: 16 queries by kKeys keys, and those weights by kWidth columns of the values.
// Scores and sums lie as mma leaves them: [j][0] and [j][1] are in row lane / 4, and [j][2] and [j][3] 8 rows below.
// Those of scores[j] belong to key 8 * j + lane % 4 * 2 and the next.
//
// In shared memory each query, key and value is one line. A spare chunk makes the number of chunks in a line odd,
// which puts eight neighbouring lines in different banks.
template <Format kStaged>
HELPER constexpr int padded_line_bytes(int elements) {
  return elements * (kStaged == Format::f32 ? 4 : 2) + 16;
}

// Plain f32.
template <int kHead, int kWidth>
struct ScalarWarp {
  static constexpr int kKeyBytes = padded_line_bytes<Format::f32>(kHead);
  static constexpr int kValueBytes = padded_line_bytes<Format::f32>(kWidth);
  f32 sums[kWidth / 8][4] = {};

  static HELPER int column_of(int j) { return j / 2 * 16 + threadIdx.x % 4 * 4 + j % 2 * 2; }
  static HELPER f32 power(f32 x) { return expf(x); }

  template <int kGroups>
  static HELPER void score(f32 (&scores)[kGroups][4], const char* queries, const char* keys) {
    const int lane = threadIdx.x % 32;
    queries += lane / 4 * kKeyBytes;
    keys += lane % 4 * 2 * kKeyBytes;
#pragma unroll 2
    for (int at = 0; at < kHead * 4; at += 16) {
      const float4 upper = *(const float4*)(queries + at);
      const float4 lower = *(const float4*)(queries + 8 * kKeyBytes + at);
#pragma unroll
      for (int j = 0; j < kGroups; ++j) {
#pragma unroll
        for (int e = 0; e < 2; ++e) {
          const float4 key = *(const float4*)(keys + (8 * j + e) * kKeyBytes + at);
          scores[j][e] = add_products(upper, key, scores[j][e]);
          scores[j][2 + e] = add_products(lower, key, scores[j][2 + e]);
        }
      }
    }
  }

  // The four lanes that share a row take turns to show their weights.
  template <int kGroups>
  HELPER void add_values(const f32 (&weights)[kGroups][4], const char* values) {
    values += threadIdx.x % 4 * 16;
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner) {
#pragma unroll
      for (int i = 0; i < 2 * kGroups; ++i) {
        const f32 upper = __shfl_sync(0xffffffffU, weights[i / 2][i % 2], owner, 4);
        const f32 lower = __shfl_sync(0xffffffffU, weights[i / 2][2 + i % 2], owner, 4);
        const char* const line = values + (i / 2 * 8 + owner * 2 + i % 2) * kValueBytes;
#pragma unroll
        for (int j = 0; j < kWidth / 8; j += 2) {
          const float4 value = *(const float4*)(line + j * 32);
          add_pair(sums[j], upper, lower, value.x, value.y);
          add_pair(sums[j + 1], upper, lower, value.z, value.w);
        }
      }
    }
  }

  static HELPER void add_pair(f32 (&four)[4], f32 upper, f32 lower, f32 left, f32 right) {
    four[0] = fmaf(upper, left, four[0]), four[1] = fmaf(upper, right, four[1]);
    four[2] = fmaf(lower, left, four[2]), four[3] = fmaf(lower, right, four[3]);
  }
};

template <int kHead, int kWidth, Format kStaged>
struct TensorCoreWarp {
  static constexpr int kKeyBytes = padded_line_bytes<kStaged>(kHead);
  static constexpr int kValueBytes = padded_line_bytes<kStaged>(kWidth);
  f32 sums[kWidth / 8][4] = {};

  static HELPER int column_of(int j) { return j * 8 + threadIdx.x % 4 * 2; }

  // Far more exact than the format to which a weight is rounded next.
  static HELPER f32 power(f32 x) {
    f32 result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * 1.44269504f));
    return result;
  }

  template <int kGroups>
  static HELPER void score(f32 (&scores)[kGroups][4], const char* queries, const char* keys) {
    const int lane = threadIdx.x % 32;
    queries += lane % 16 * kKeyBytes + lane / 16 * 16;
    keys += lane % 8 * kKeyBytes + lane / 8 * 16;
#pragma unroll
    for (int at = 0; at < kKeyBytes - 16; at += 64) {
      u32 query[2][4];
      load_matrices<kStaged>(query[0], queries + at);
      load_matrices<kStaged>(query[1], queries + at + 32);
#pragma unroll
      for (int j = 0; j < kGroups; ++j) {
        u32 key[4];
        load_matrices<kStaged>(key, keys + 8 * j * kKeyBytes + at);
        mma<kStaged>(scores[j], query[0], key[0], key[1]);
        mma<kStaged>(scores[j], query[1], key[2], key[3]);
      }
    }
  }

  // The weights are a left operand where they lie.
  template <int kGroups>
  HELPER void add_values(const f32 (&weights)[kGroups][4], const char* values) {
    const int lane = threadIdx.x % 32;
    if constexpr (kStaged == Format::f32) {
      // A lane's two keys stand for depths lane % 4 and 4 more, in both operands.
      values += lane % 4 * 2 * kValueBytes + lane / 4 * 4;
      const auto round = [](f32 x) { return round_for_mma<kStaged>(__float_as_uint(x)); };
#pragma unroll
      for (int i = 0; i < kGroups; ++i) {
        const u32 left[4] = {round(weights[i][0]), round(weights[i][2]), round(weights[i][1]), round(weights[i][3])};
#pragma unroll
        for (int j = 0; j < kWidth / 8; ++j) {
          const char* const value = values + 8 * i * kValueBytes + j * 32;
          mma<kStaged>(sums[j], left, round(*(const f32*)value), round(*(const f32*)(value + kValueBytes)));
        }
      }
    } else {
      values += lane % 16 * kValueBytes + lane / 16 * 16;
#pragma unroll
      for (int i = 0; i < kGroups; i += 2) {
        const u32 left[4] = {chunk_word<kStaged>(weights[i], 0), chunk_word<kStaged>(weights[i], 1),
                             chunk_word<kStaged>(weights[i + 1], 0), chunk_word<kStaged>(weights[i + 1], 1)};
#pragma unroll
        for (int j = 0; j < kWidth / 8; j += 2) {
          u32 right[4];
          load_transposed_matrices(right, values + 8 * i * kValueBytes + j * 16);
          mma<kStaged>(sums[j], left, right[0], right[1]);
          mma<kStaged>(sums[j + 1], left, right[2], right[3]);
        }
      }
    }
  }
};
