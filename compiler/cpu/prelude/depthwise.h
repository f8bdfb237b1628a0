// Sums the taps of TILE_ROWS pixels for one vector of channels, of which `count` exist. `starts` has TILE_ROWS pointers
// for each tap. The kernel defines TILE_ROWS, TAPS, and lhs_t with LOAD_LHS.
HELPER void sum_taps(const lhs_t* const* starts, idx channel, idx count, const vf32* weights, vf32* tile) {
  vf32 sums[TILE_ROWS];
  UNROLLED
  for (int r = 0; r < TILE_ROWS; ++r) sums[r] = (vf32){0};
  for (idx tap = 0; tap < TAPS; ++tap, starts += TILE_ROWS) {
    UNROLLED
    for (int r = 0; r < TILE_ROWS; ++r) sums[r] += LOAD_LHS(starts[r] + channel, 0, count) * weights[tap];
  }
  UNROLLED
  for (int r = 0; r < TILE_ROWS; ++r) tile[r] = sums[r];
}
