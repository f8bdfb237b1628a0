// The microkernel: TILE_ROWS by TILE_COLUMNS sums, held in registers for the whole depth. The kernel defines
// TILE_ROWS, TILE_VECTORS, lhs_t with WIDEN_LHS, and rhs_t with LOAD_RHS.
#define TILE_COLUMNS (TILE_VECTORS * LANES)
#define UNROLLED _Pragma("GCC unroll 16")
// A panel is fetched from memory in this many parts, one during each of the first tiles of the panel before it.
#define PREFETCH_PARTS 8

typedef vf32 tile_t[TILE_ROWS][TILE_VECTORS];

HELPER void multiply_step(int rows, const lhs_t* const* row, idx at, const rhs_t* rhs, tile_t sums) {
  vf32 right[TILE_VECTORS];
  UNROLLED for (int v = 0; v < TILE_VECTORS; ++v) right[v] = LOAD_RHS(rhs + v * LANES, 0, LANES);
  UNROLLED for (int r = 0; r < rows; ++r) {
    const f32 left = WIDEN_LHS(row[r][at]);
    UNROLLED for (int v = 0; v < TILE_VECTORS; ++v) sums[r][v] += left * right[v];
  }
}

// `starts` has TILE_ROWS pointers for each tap; a row's elements are `step` apart. `panel` has TILE_COLUMNS elements
// for each tap and depth. One part of a panel is prefetched from `ahead`.
HELPER void multiply_rows(int rows, const lhs_t* const* starts, idx taps, idx depth, idx step, const rhs_t* panel,
                          const char* ahead, tile_t tile) {
  enum { kUnroll = 4, kAheadBytes = kUnroll * TILE_COLUMNS * sizeof(rhs_t) / PREFETCH_PARTS };
  tile_t sums;
  UNROLLED for (int r = 0; r < rows; ++r) { UNROLLED for (int v = 0; v < TILE_VECTORS; ++v) sums[r][v] = (vf32){0}; }
  for (idx tap = 0; tap < taps; ++tap) {
    const lhs_t* row[TILE_ROWS];
    UNROLLED for (int r = 0; r < rows; ++r) row[r] = starts[tap * TILE_ROWS + r];
    idx k = 0;
    for (; rows == TILE_ROWS && k + kUnroll <= depth; k += kUnroll, ahead += kAheadBytes) {
      UNROLLED for (int line = 0; line < kAheadBytes; line += 64) __builtin_prefetch(ahead + line, 0, 2);
      UNROLLED for (int u = 0; u < kUnroll; ++u, panel += TILE_COLUMNS)
          multiply_step(rows, row, (k + u) * step, panel, sums);
    }
    for (; k < depth; ++k, panel += TILE_COLUMNS) multiply_step(rows, row, k * step, panel, sums);
  }
  UNROLLED for (int r = 0; r < rows; ++r) { UNROLLED for (int v = 0; v < TILE_VECTORS; ++v) tile[r][v] = sums[r][v]; }
}
