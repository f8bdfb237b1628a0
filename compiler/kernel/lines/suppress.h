// Every thread walks the candidates in order, and each strikes out its share of those that a kept one overlaps.
#define TOP OPERAND_1
#define LEFT OPERAND_2
#define BOTTOM OPERAND_3
#define RIGHT OPERAND_4
#define AREA(i) multiplyf(BOTTOM(i) - TOP(i), RIGHT(i) - LEFT(i))
#define OVERLAP(low, high, i, j) ((high(j) < high(i) ? high(j) : high(i)) - (low(i) < low(j) ? low(j) : low(i)))
#if THREADS > 1
#define SYNC() __syncthreads()
#else
#define SYNC()
#endif
for (idx at = MEMBER; at < LENGTH; at += THREADS) SET_RESULT(at, SOURCE(at));
SYNC();
idx next = 0;
for (i64 room = LENGTH > 0 ? OPERAND_6(next) : 0; next < LENGTH && room > 0; ++next) {
  if (!RESULT(next)) continue;
  if (--room == 0) continue;
  for (idx other = next + 1 + MEMBER; other < LENGTH; other += THREADS) {
    const f32 height = OVERLAP(TOP, BOTTOM, next, other);
    const f32 width = OVERLAP(LEFT, RIGHT, next, other);
    const f32 shared = multiplyf(height, width);
    if (height > 0 && width > 0 && shared / (AREA(next) + AREA(other) - shared) > OPERAND_5(next)) SET_RESULT(other, 0);
  }
  SYNC();
}
for (idx at = next + MEMBER; at < LENGTH; at += THREADS) SET_RESULT(at, 0);
