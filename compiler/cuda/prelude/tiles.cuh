// One block's tile of a product. Each warp has 32 by 32 sums. Where the tile has fewer such squares than the block has
// warps, several warps share a square and split its depth.
constexpr int kStages = 3;

// Plain f32. A thread has 8 rows by 4 columns, interleaved with its neighbours'.
struct ScalarSquare {
  f32 sums[8][4] = {};

  template <typename Layout, int kSlots>
  HELPER void multiply(const char* lhs, const char* rhs, int first_slot) {
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int slot = first_slot; slot < first_slot + kSlots; ++slot) {
      float4 right[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) right[j] = *(const float4*)(rhs + Layout::offset(lane % 8, slot, j * 8));
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float4 left = *(const float4*)(lhs + Layout::offset(lane / 8, slot, i * 4));
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[i][j] = add_products(left, right[j], sums[i][j]);
      }
    }
  }

  HELPER void write(f32* out, int pitch) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) out[(lane / 8 + i * 4) * pitch + lane % 8 + j * 8] = sums[i][j];
    }
  }
};

// 2 by 4 fragments of 16 by 8.
template <Format kStaged>
struct TensorCoreSquare {
  f32 sums[2][4][4] = {};

  template <typename Layout, int kSlots>
  HELPER void multiply(const char* lhs, const char* rhs, int first_slot) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int pair = 0; pair < kSlots / 2; ++pair) {
      const int slot = first_slot + 2 * pair;
      u32 left[2][4];
      u32 right[2][4];  // both chunks of 8 columns, then of the next 8
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        load_matrices<kStaged>(left[half], lhs + Layout::offset(lane % 16, slot + lane / 16, half * 16));
        load_matrices<kStaged>(right[half],
                               rhs + Layout::offset(lane / 16 * 8 + lane % 8, slot + lane / 8 % 2, half * 16));
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
#pragma unroll
        for (int j = 0; j < 4; ++j)
          mma<kStaged>(sums[i][j], left[i], right[j / 2][j % 2 * 2], right[j / 2][j % 2 * 2 + 1]);
      }
    }
  }

  HELPER void write(f32* out, int pitch) const {
    const int lane = threadIdx.x % 32;
    out += lane / 4 * pitch + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        *(float2*)(out + i * 16 * pitch + j * 8) = {sums[i][j][0], sums[i][j][1]};
        *(float2*)(out + (i * 16 + 8) * pitch + j * 8) = {sums[i][j][2], sums[i][j][3]};
      }
    }
  }
};

template <int kRows, int kColumns, int kThreads, typename Square>
struct Tile {
  static constexpr int kSquares = kRows / 32 * (kColumns / 32);
  static constexpr int kSplits = kThreads / 32 / kSquares;
  static constexpr int kSlots = kSplits == 1 ? 4 : 16;
  using Layout = Swizzled<kSlots>;
  static constexpr int kRhsStart = kRows * Layout::kLineBytes;
  static constexpr int kStageBytes = kRhsStart + kColumns * Layout::kLineBytes;
  static constexpr int kSharedBytes = kStages * kStageBytes;
  // The 8 spare sums put the rows that a warp writes at once in different banks.
  static constexpr int kSumsPitch = kColumns + 8;
  static_assert(kSplits * kRows * kSumsPitch * sizeof(f32) <= kSharedBytes, "the sums reuse the stages");

  // Multiplies while the next stages arrive, then calls finish(row, column, sum) for each element of the tile. The
  // sums pass through shared memory, so that the epilogue is one rolled loop whose stores coalesce.
  template <typename Lhs, typename Rhs, typename Finish>
  static HELPER void multiply(char* shared, Lhs left, Rhs right, idx first_row, idx first_column, Finish finish) {
    Stager<kRows, kSlots, kThreads, Lhs> lhs{left, first_row};
    Stager<kColumns, kSlots, kThreads, Rhs> rhs{right, first_column};
    const int warp = threadIdx.x / 32;
    const int split = kSplits == 1 ? 0 : warp / kSquares;
    const int square_row = warp % kSquares / (kColumns / 32) * 32;
    const int square_column = warp % (kColumns / 32) * 32;

    Square square;
    const idx steps = (left.chunks() + kSlots - 1) / kSlots;
    int filling = 0;
#pragma unroll 1
    for (idx step = 1 - kStages; step < steps; ++step) {
      // After this, `step` has arrived for every thread, and none still reads the stage that is filled next.
      wait_for_copies<kStages - 2>();
      __syncthreads();
      char* const next = shared + filling * kStageBytes;
      filling = filling == kStages - 1 ? 0 : filling + 1;
      const char* const current = shared + filling * kStageBytes;
      const bool more = step + kStages - 1 < steps;
      if (more) {
        lhs.fetch(next, step + kStages - 1);
        rhs.fetch(next + kRhsStart, step + kStages - 1);
      }
      commit_copies();
      if (step >= 0) {
        square.template multiply<Layout, kSlots / kSplits>(current + square_row * Layout::kLineBytes,
                                                           current + kRhsStart + square_column * Layout::kLineBytes,
                                                           split * (kSlots / kSplits));
      }
      if (more) {
        lhs.deposit(next);
        rhs.deposit(next + kRhsStart);
      }
    }

    f32* const sums = (f32*)shared;
    __syncthreads();
    square.write(sums + (split * kRows + square_row) * kSumsPitch + square_column, kSumsPitch);
    __syncthreads();
    const int column = threadIdx.x % kColumns;
    if (first_column + column >= right.lines) return;
    const int height = index_min(left.lines - first_row, kRows);
#pragma unroll(kSplits == 1 ? 2 : 1)
    for (int row = threadIdx.x / kColumns; row < height; row += kThreads / kColumns) {
      f32 sum = sums[row * kSumsPitch + column];
#pragma unroll
      for (int other = 1; other < kSplits; ++other) sum += sums[(other * kRows + row) * kSumsPitch + column];
      finish(first_row + row, first_column + column, sum);
    }
  }
};
