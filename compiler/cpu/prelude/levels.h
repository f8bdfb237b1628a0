// The kernel defines LEVEL_BITS and LEVELS_ARE_SIGNED.
#define WORD_DEPTH (32 / LEVEL_BITS)

// Arithmetic leaves the memory idle at times, so the words are fetched well ahead.
HELPER vu32 load_word(const vu32* word) {
  __builtin_prefetch((const char*)word + 8192, 0, 2);
  return *word;
}

HELPER vf32 level_of(vu32 word, int k) {
  const vi32 level = LEVELS_ARE_SIGNED ? (vi32)(word << (32 - LEVEL_BITS * (k + 1))) >> (32 - LEVEL_BITS)
                                       : (vi32)((word >> (LEVEL_BITS * k)) & ((1 << LEVEL_BITS) - 1));
  return __builtin_convertvector(level, vf32);
}

// Writes a word's weights, one step of a panel for each.
HELPER void widen_word(vf32* panel, vu32 word, vf32 zero, vf32 scale) {
  UNROLLED
  for (int k = 0; k < WORD_DEPTH; ++k) panel[k * TILE_VECTORS] = (level_of(word, k) - zero) * scale;
}

// The sum of a word's weights times elements of one row, which are `step` apart.
HELPER vf32 multiply_word(const lhs_t* row, idx step, vu32 word, vf32 zero, vf32 scale) {
  vf32 sum = (level_of(word, 0) - zero) * WIDEN_LHS(row[0]);
  UNROLLED
  for (int k = 1; k < WORD_DEPTH; ++k) sum += (level_of(word, k) - zero) * WIDEN_LHS(row[k * step]);
  return sum * scale;
}
