// The microkernel: a tile of sums, held in registers for the whole depth. The kernel defines TILE_ROWS and
// TILE_VECTORS, which are the most, lhs_t with WIDEN_LHS, and rhs_t with LOAD_RHS.
typedef vf32 tile_t[TILE_ROWS][TILE_VECTORS];

// Memory that a later tile needs. Each step of the depth prefetches the next `step` bytes, which are at most 128.
typedef struct {
  const char* next;
  idx step;
} ahead_t;

// `starts` has TILE_ROWS pointers for each tap; a row's elements are `step` apart. `panel` has `vectors` vectors for
// each tap and depth. If it `resumes`, the tile holds sums to add to.
HELPER void multiply_rows(int rows, int vectors, const lhs_t* const* starts, idx taps, idx depth, idx step,
                          const rhs_t* panel, ahead_t ahead, int resumes, tile_t tile) {
  tile_t sums;
  UNROLLED
  for (int r = 0; r < rows; ++r) {
    UNROLLED
    for (int v = 0; v < vectors; ++v) sums[r][v] = resumes ? tile[r][v] : (vf32){0};
  }
  for (idx tap = 0; tap < taps; ++tap) {
    const lhs_t* row[TILE_ROWS];
    UNROLLED
    for (int r = 0; r < rows; ++r) row[r] = starts[tap * TILE_ROWS + r];
    // Not unrolled: GCC would interleave the steps and spill sums.
    for (idx k = 0; k < depth; ++k, panel += vectors * LANES, ahead.next += ahead.step) {
      if (!__builtin_constant_p(ahead.step)) {
        __builtin_prefetch(ahead.next, 0, 2);
        if (vectors * LANES * sizeof(rhs_t) > 128) __builtin_prefetch(ahead.next + 64, 0, 2);
      }
      vf32 right[TILE_VECTORS];
      UNROLLED
      for (int v = 0; v < vectors; ++v) right[v] = LOAD_RHS(panel + v * LANES, 0, LANES);
      UNROLLED
      for (int r = 0; r < rows; ++r) {
        const f32 left = WIDEN_LHS(row[r][k * step]);
        UNROLLED
        for (int v = 0; v < vectors; ++v) sums[r][v] += left * right[v];
      }
    }
  }
  UNROLLED
  for (int r = 0; r < rows; ++r) {
    UNROLLED
    for (int v = 0; v < vectors; ++v) tile[r][v] = sums[r][v];
  }
}
