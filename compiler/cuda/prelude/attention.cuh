// One block's queries of one head, taken through the keys a tile at a time with an online softmax. Each of the four
// warps has 16 queries. Where the block has fewer than 64, several warps share them and split each tile's keys.
constexpr int kAttentionThreads = 128;

HELPER f32 minus_infinity() { return f32_from_bits(0xff800000U); }

// What is subtracted from a row's scores. While they are all -inf, their weights must be 0 and not NaN.
HELPER f32 shift_for(f32 top) { return top == minus_infinity() ? 0.0f : top; }

// Starts bringing kLines lines into shared memory, padded with zeros.
template <int kLines, int kLineBytes, typename Source>
HELPER void stage_lines(char* to, const Source& source, idx first_line) {
  constexpr int kSlots = kLineBytes / 16 - 1;
  constexpr bool kAcross = Source::kFetch == Fetch::elements_across;
  constexpr bool kWhole = Source::kFetch == Fetch::async || Source::kFetch == Fetch::vectors;
#pragma unroll(kWhole ? 4 : 1)
  for (int first = 0; first < kLines * kSlots; first += kAttentionThreads) {
    const u32 chunk = first + threadIdx.x;
    if (kLines * kSlots % kAttentionThreads != 0 && chunk >= kLines * kSlots) break;
    const int line = kAcross ? chunk % kLines : chunk / kSlots;
    const int slot = kAcross ? chunk / kLines : chunk % kSlots;
    char* const place = to + line * kLineBytes + slot * 16;
    if constexpr (Source::kFetch == Fetch::async) {
      source.copy(place, first_line + line, slot);
    } else {
      *(uint4*)place = source.load(first_line + line, slot);
    }
  }
  commit_copies();
}

// A warp's softmax so far, for a lane's two rows.
template <typename Warp>
struct RunningSoftmax {
  f32 tops[2] = {minus_infinity(), minus_infinity()};
  f32 totals[2] = {};  // of this lane's keys

  // Turns scores into weights, and scales the earlier sums to match. fmaxf() drops a NaN, which reaches the total.
  template <int kGroups>
  HELPER void weigh(f32 (&scores)[kGroups][4], Warp& warp) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      f32 top = tops[half];
#pragma unroll
      for (const auto& four : scores) top = fmaxf(top, fmaxf(four[2 * half], four[2 * half + 1]));
      top = fmaxf(top, __shfl_xor_sync(0xffffffffU, top, 1));
      top = fmaxf(top, __shfl_xor_sync(0xffffffffU, top, 2));
      const f32 shift = shift_for(top);
      const f32 scale = Warp::power(tops[half] - shift);
      tops[half] = top;
      totals[half] *= scale;
#pragma unroll
      for (auto& four : scores) {
        totals[half] += four[2 * half] = Warp::power(four[2 * half] - shift);
        totals[half] += four[2 * half + 1] = Warp::power(four[2 * half + 1] - shift);
      }
#pragma unroll
      for (auto& four : warp.sums) four[2 * half] *= scale, four[2 * half + 1] *= scale;
    }
  }
};

template <int kRows, int kKeys, typename Warp>
struct Attention {
  static constexpr int kSplits = 64 / kRows;
  static constexpr int kWarpKeys = kKeys / kSplits;
  static constexpr int kWidth = sizeof(Warp::sums) / sizeof(Warp::sums[0]) * 8;
  static constexpr int kSumsPitch = kWidth + 8;
  static constexpr int kStagedBytes = (kRows + kKeys) * Warp::kKeyBytes + kKeys * Warp::kValueBytes;

  // What the warps leave in shared memory: kRows rows for each split of the keys.
  struct Partials {
    f32 sums[64][kSumsPitch];
    f32 tops[64];
    f32 totals[64];
  };
  static constexpr int kSharedBytes = kStagedBytes > sizeof(Partials) ? kStagedBytes : sizeof(Partials);

  // A score is adjust(row, key, product). Calls finish(row, column, sum) for each element of the result.
  template <typename Queries, typename Keys, typename Values, typename Adjust, typename Finish>
  static HELPER void attend(char* shared, Queries queries, Keys keys, Values values, idx first_row, bool clears_nan,
                            Adjust adjust, Finish finish) {
    char* const key_lines = shared + kRows * Warp::kKeyBytes;
    char* const value_lines = key_lines + kKeys * Warp::kKeyBytes;
    const int lane = threadIdx.x % 32;
    const int warp_row = threadIdx.x / 32 * 16 % kRows;
    const int warp_key = kSplits == 1 ? 0 : threadIdx.x / 32 * 16 / kRows * kWarpKeys;
    // Rows and keys past the end repeat the last one, so that adjust() reads within its tensors.
    const idx rows[2] = {index_min(first_row + warp_row + lane / 4, queries.lines - 1),
                         index_min(first_row + warp_row + lane / 4 + 8, queries.lines - 1)};

    Warp warp;
    RunningSoftmax<Warp> softmax;
    if (keys.lines > 0) {
      stage_lines<kRows, Warp::kKeyBytes>(shared, queries, first_row);
      stage_lines<kKeys, Warp::kKeyBytes>(key_lines, keys, 0);
    }
    // The values arrive during the first product, and the next keys during the second.
#pragma unroll 1
    for (idx first_key = 0; first_key < keys.lines; first_key += kKeys) {
      const bool has_work = first_row + warp_row < queries.lines && first_key + warp_key < keys.lines;
      f32 scores[kWarpKeys / 8][4] = {};
      wait_for_copies<0>();
      __syncthreads();
      stage_lines<kKeys, Warp::kValueBytes>(value_lines, values, first_key);
      if (has_work) {
        Warp::score(scores, shared + warp_row * Warp::kKeyBytes, key_lines + warp_key * Warp::kKeyBytes);
#pragma unroll
        for (int i = 0; i < kWarpKeys / 2; ++i) {
          const idx key = first_key + warp_key + i / 4 * 8 + lane % 4 * 2 + i % 2;
          const f32 score = adjust(rows[i / 2 % 2], index_min(key, keys.lines - 1), scores[i / 4][i % 4]);
          scores[i / 4][i % 4] = key < keys.lines ? score : minus_infinity();
        }
        softmax.weigh(scores, warp);
      }
      wait_for_copies<0>();
      __syncthreads();
      if (first_key + kKeys < keys.lines) stage_lines<kKeys, Warp::kKeyBytes>(key_lines, keys, first_key + kKeys);
      if (has_work) warp.add_values(scores, value_lines + warp_key * Warp::kValueBytes);
    }

    Partials& partials = *(Partials*)shared;
    __syncthreads();
    write(partials, warp, softmax);
    __syncthreads();
    if (threadIdx.x < kRows) join_splits(partials, threadIdx.x);
    __syncthreads();

    const f32 undefined = clears_nan || keys.lines == 0 ? 0.0f : f32_from_bits(0x7fc00000U);
    const int height = index_min(queries.lines - first_row, kRows);
#pragma unroll 2
    for (int at = threadIdx.x; at < height * kWidth; at += kAttentionThreads) {
      const int row = at / kWidth;
      const int column = at % kWidth;
      f32 sum = 0;
#pragma unroll
      for (int first = 0; first < 64; first += kRows)
        sum = fmaf(partials.tops[first + row], partials.sums[first + row][column], sum);
      if (column < values.depth) finish(first_row + row, column, partials.totals[row] > 0 ? sum : undefined);
    }
  }

  static HELPER void write(Partials& partials, const Warp& warp, const RunningSoftmax<Warp>& softmax) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half;
      f32 total = softmax.totals[half] + __shfl_xor_sync(0xffffffffU, softmax.totals[half], 1);
      total += __shfl_xor_sync(0xffffffffU, total, 2);
      if (threadIdx.x % 4 == 0) partials.tops[row] = softmax.tops[half], partials.totals[row] = total;
#pragma unroll
      for (int j = 0; j < kWidth / 8; ++j)
        *(float2*)&partials.sums[row][Warp::column_of(j)] = {warp.sums[j][2 * half], warp.sums[j][2 * half + 1]};
    }
  }

  // Puts each split's factor in the place of its top, and the row's total in the place of the first split's.
  static HELPER void join_splits(Partials& partials, int row) {
    f32 top = minus_infinity();
#pragma unroll
    for (int split = 0; split < kSplits; ++split) top = fmaxf(top, partials.tops[split * kRows + row]);
    f32 scales[kSplits];
    f32 total = 0;
#pragma unroll
    for (int split = 0; split < kSplits; ++split) {
      scales[split] = Warp::power(partials.tops[split * kRows + row] - shift_for(top));
      total = fmaf(scales[split], partials.totals[split * kRows + row], total);
    }
    const f32 inverse = 1 / total;
#pragma unroll
    for (int split = 0; split < kSplits; ++split) partials.tops[split * kRows + row] = scales[split] * inverse;
    partials.totals[row] = total;
  }
};
