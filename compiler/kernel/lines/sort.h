// Sorts positions in the result itself. Ties go by position, so the order is total and every algorithm finds the same.
#define IS_LESS(x, y) (x < y || (y != y && x == x))
#define PRECEDES(a, x, b, y) (IS_LESS(x, y) ? !DESCENDING : IS_LESS(y, x) ? DESCENDING : a < b)
for (idx at = MEMBER; at < LENGTH; at += THREADS) SET_RESULT(at, at);

#if THREADS == 1
// A heap with its top at the line's end, so that taking a few elements from a long line costs little more than a pass.
idx size = LENGTH;
for (idx unsifted = LENGTH / 2, taken = 0; size > 1 && (unsifted > 0 || taken < COUNT);) {
  idx hole = unsifted > 0 ? --unsifted : -1;
  if (hole < 0) {
    const idx top = LENGTH - 1;
    const i64 winner = RESULT(top);
    const i64 leaf = RESULT(taken);
    SET_RESULT(taken, winner);
    SET_RESULT(top, leaf);
    ++taken, --size, hole = 0;
  }
  idx hole_at = LENGTH - 1 - hole;
  const idx sinking = (idx)RESULT(hole_at);
  const VALUE sinking_key = SOURCE(sinking);
  for (idx child = 2 * hole + 1; child < size; child = 2 * child + 1) {
    idx child_at = LENGTH - 1 - child;
    idx best = (idx)RESULT(child_at);
    VALUE best_key = SOURCE(best);
    if (child + 1 < size) {
      const idx sibling_at = child_at - 1;
      const idx sibling = (idx)RESULT(sibling_at);
      const VALUE sibling_key = SOURCE(sibling);
      if (PRECEDES(sibling, sibling_key, best, best_key)) ++child, --child_at, best = sibling, best_key = sibling_key;
    }
    if (PRECEDES(sinking, sinking_key, best, best_key)) break;
    SET_RESULT(hole_at, best);
    hole_at = child_at;
  }
  SET_RESULT(hole_at, sinking);
}
#else
// A bitonic network in which every exchange puts the earlier element lower, so pairs past the line's end can be
// skipped.
for (idx width = 2; width / 2 < LENGTH; width *= 2) {
  for (idx gap = width / 2; gap > 0; gap /= 2) {
    __syncthreads();
    for (idx low = MEMBER; low < LENGTH; low += THREADS) {
      const idx high = low ^ (gap == width / 2 ? width - 1 : gap);
      if (high < low || high >= LENGTH) continue;
      const idx a = (idx)RESULT(low);
      const idx b = (idx)RESULT(high);
      const VALUE a_key = SOURCE(a);
      const VALUE b_key = SOURCE(b);
      if (PRECEDES(a, a_key, b, b_key)) continue;
      SET_RESULT(low, b);
      SET_RESULT(high, a);
    }
  }
}
__syncthreads();
#endif
for (idx at = COUNT + MEMBER; at < LENGTH; at += THREADS) SET_RESULT(at, 0);
