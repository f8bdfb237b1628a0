// Each lane whose number has `bit` takes its value from `b`, and the others from `a`. `moves_b` says which of the two
// comes from the lane that differs by `bit`.
HELPER vf32 merge_lanes(vf32 a, vf32 b, int bit, int moves_b) {
  const vb8 from_b = (lane_numbers() & bit) != 0;
#ifdef __clang__
  return moves_b ? vselect(from_b, swap_lanes(b, bit), a) : vselect(from_b, b, swap_lanes(a, bit));
#else
  return __builtin_shuffle(a, b, (lane_numbers() ^ ((moves_b ? from_b : ~from_b) & bit)) + (from_b & LANES));
#endif
}

// Writes `length` vectors, `to_step` apart, whose lane i comes from row i of `from`. The lanes past `rows` are 0.
HELPER void transpose_block(f32* to, idx to_step, const f32* from, idx from_step, idx rows, idx length) {
  vf32 block[LANES];
  UNROLLED
  for (int i = 0; i < LANES; ++i) block[i] = i < rows ? load_f32(from + i * from_step, 0, length) : (vf32){0};
  UNROLLED
  for (int level = 0; level < __builtin_ctz(LANES); ++level) {
    const int bit = 1 << level;
    UNROLLED
    for (int i = 0; i < LANES; ++i) {
      if (i & bit) continue;
      const vf32 a = block[i], b = block[i + bit];
      block[i] = merge_lanes(a, b, bit, 1);
      block[i + bit] = merge_lanes(a, b, bit, 0);
    }
  }
  UNROLLED
  for (int i = 0; i < LANES; ++i) {
    if (i < length) *(vf32*)(to + i * to_step) = block[i];
  }
}

// Fills a panel that is `width` wide from `columns` rows of `depth` elements, which are `step` apart.
static void pack_transposed(f32* panel, idx width, const f32* from, idx step, idx columns, idx depth) {
  for (idx left = 0; left < width; left += LANES) {
    for (idx k = 0; k < depth; k += LANES) {
      f32* const to = panel + k * width + left;
      if (columns - left >= LANES && depth - k >= LANES) {
        transpose_block(to, width, from + left * step + k, step, LANES, LANES);
      } else {
        transpose_block(to, width, from + left * step + k, step, columns - left, index_min(depth - k, LANES));
      }
    }
  }
}
