// One block's tile of a product: kRows by kTileColumns sums, by 2 * kRows threads that hold 32 each.
constexpr int kTileColumns = 64;
constexpr int kStages = 3;
constexpr int kSumsPitch = kTileColumns + 8;

// Plain f32. A thread has 8 rows by 4 columns, interleaved with its neighbours'.
template <int kRows>
struct ScalarTile {
  f32 sums[8][4] = {};

  static HELPER int row_of(int i) { return threadIdx.x / 16 + i * (kRows / 8); }
  static HELPER int column_of(int j) { return threadIdx.x % 16 + j * 16; }

  HELPER void multiply(const char* lhs, const char* rhs) {
#pragma unroll 1
    for (int chunk = 0; chunk < kChunksPerLine; ++chunk) {
      float4 right[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) right[j] = *(const float4*)(rhs + column_of(j) * kLineBytes + chunk * 16);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float4 left = *(const float4*)(lhs + row_of(i) * kLineBytes + chunk * 16);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          sums[i][j] = fmaf(left.x, right[j].x, sums[i][j]);
          sums[i][j] = fmaf(left.y, right[j].y, sums[i][j]);
          sums[i][j] = fmaf(left.z, right[j].z, sums[i][j]);
          sums[i][j] = fmaf(left.w, right[j].w, sums[i][j]);
        }
      }
    }
  }

  HELPER void write(f32* out) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) out[row_of(i) * kSumsPitch + column_of(j)] = sums[i][j];
    }
  }
};

// Tensor cores; staged f32 is multiplied as tf32. A warp has 32 by 32 sums, as 2 by 4 fragments of 16 by 8. In bytes
// the three formats' fragments are alike: each mma takes two chunks of depth.
template <int kRows, Format kStaged>
struct TensorCoreTile {
  f32 sums[2][4][4] = {};

  static HELPER int first_row() { return threadIdx.x / 64 * 32; }
  static HELPER int first_column() { return threadIdx.x / 32 % 2 * 32; }

  // Four matrices of 8 lines by one chunk. Lanes 8m to 8m + 7 name the lines of matrix m.
  static HELPER void load_matrices(u32 (&words)[4], const char* line) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(line))
                 : "memory");
    if constexpr (kStaged == Format::f32) {
#pragma unroll
      for (u32& word : words) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
    }
  }

  static HELPER void mma(f32 (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(shape, type)                                                          \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type            \
               ".f32"                                                             \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                   \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (kStaged == Format::f32) MMA("m16n8k8", "tf32");
    if constexpr (kStaged == Format::f16) MMA("m16n8k16", "f16");
    if constexpr (kStaged == Format::bf16) MMA("m16n8k16", "bf16");
#undef MMA
  }

  HELPER void multiply(const char* lhs, const char* rhs) {
    const int lane = threadIdx.x % 32;
    // Left: rows 0-7 and 8-15 of the first chunk, then of the second. Right: both chunks of columns 0-7, then of 8-15.
    lhs += (first_row() + lane % 16) * kLineBytes + lane / 16 * 16;
    rhs += (first_column() + lane / 16 * 8 + lane % 8) * kLineBytes + lane / 8 % 2 * 16;
#pragma unroll
    for (int chunk = 0; chunk < kChunksPerLine; chunk += 2) {
      u32 left[2][4];
      u32 right[2][4];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        load_matrices(left[half], lhs + half * 16 * kLineBytes + chunk * 16);
        load_matrices(right[half], rhs + half * 16 * kLineBytes + chunk * 16);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
#pragma unroll
        for (int j = 0; j < 4; ++j) mma(sums[i][j], left[i], right[j / 2][j % 2 * 2], right[j / 2][j % 2 * 2 + 1]);
      }
    }
  }

  HELPER void write(f32* out) const {
    const int lane = threadIdx.x % 32;
    out += (first_row() + lane / 4) * kSumsPitch + first_column() + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        *(float2*)(out + i * 16 * kSumsPitch + j * 8) = {sums[i][j][0], sums[i][j][1]};
        *(float2*)(out + (i * 16 + 8) * kSumsPitch + j * 8) = {sums[i][j][2], sums[i][j][3]};
      }
    }
  }
};

// Multiplies while the next stages arrive, then calls finish(row, column, sum) for each element of the tile. The sums
// pass through shared memory, so that the epilogue is one rolled loop whose stores coalesce.
template <int kRows, typename Tile, typename Lhs, typename Rhs, typename Finish>
HELPER void multiply_tile(Lhs lhs, Rhs rhs, Depth depth, Finish finish) {
  constexpr int kRhsStart = kRows * kLineBytes;
  constexpr int kStageBytes = kRhsStart + kTileColumns * kLineBytes;
  static_assert(kRows * kSumsPitch * sizeof(f32) <= kStages * kStageBytes, "the sums reuse the stages");
  __shared__ __align__(16) char shared[kStages * kStageBytes];

  Tile tile;
  const idx steps = (depth.taps * depth.chunks + kChunksPerLine - 1) / kChunksPerLine;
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
      lhs.fetch(next, step + kStages - 1, depth);
      rhs.fetch(next + kRhsStart, step + kStages - 1, depth);
    }
    commit_copies();
    if (step >= 0) tile.multiply(current, current + kRhsStart);
    if (more) {
      lhs.deposit(next);
      rhs.deposit(next + kRhsStart);
    }
  }

  f32* const sums = (f32*)shared;
  __syncthreads();
  tile.write(sums);
  __syncthreads();
  const int column = threadIdx.x % kTileColumns;
  if (rhs.first_line + column >= rhs.lines) return;
  const int height = index_min(lhs.lines - lhs.first_line, kRows);
#pragma unroll 2
  for (int row = threadIdx.x / kTileColumns; row < height; row += 2 * kRows / kTileColumns) {
    finish(lhs.first_line + row, rhs.first_line + column, sums[row * kSumsPitch + column]);
  }
}
