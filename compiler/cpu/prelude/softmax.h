// exp(x) for x <= 0 or NaN. What would be subnormal is 0, which beside a row's greatest weight, 1, it is.
HELPER vf32 exp_of_shifted(vf32 x) {
  const vb8 vanishes = x < -87.0f;
  x = (vf32)((vi32)x & ~vanishes);
  const vf32 shifted = x * 1.44269504f + (0x1.8p23f + 127);
  const vf32 n = shifted - (0x1.8p23f + 127);
  return (vf32)((vi32)(exp_near_zero(x, n) * (vf32)((vi32)shifted << 23)) & ~vanishes);
}

// A NaN may be lost here, since it reaches the row's sum anyway.
HELPER vf32 greater_of(vf32 a, vf32 b) { return vselect(a > b, a, b); }

// Turns scores into weights that are not normalised, and gives the factor that would. `tops` has their maximum in some
// lane, and the last vector ends in -inf.
HELPER f32 weigh_row(vf32* row, idx vectors, vf32 tops, int clears_nan) {
  UNROLLED
  for (int level = 0; level < __builtin_ctz(LANES); ++level) tops = greater_of(tops, swap_lanes(tops, 1 << level));
  vf32 sums = {0};
  for (idx v = 0; v < vectors; ++v) sums += row[v] = exp_of_shifted(row[v] - tops);
  UNROLLED
  for (int level = 0; level < __builtin_ctz(LANES); ++level) sums += swap_lanes(sums, 1 << level);
  if (__builtin_expect(sums[0] > 0, 1)) return 1 / sums[0];
  if (vectors > 0 && !clears_nan) return sums[0];
  for (idx v = 0; v < vectors; ++v) row[v] = (vf32){0};
  return 1;
}
