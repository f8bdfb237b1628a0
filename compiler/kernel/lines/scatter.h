// Each position belongs to one thread, which applies its updates in order: no atomics, and the same bits every time.
#ifndef IN_PLACE
for (idx at = MEMBER; at < LENGTH; at += THREADS) {
  const VALUE value = SOURCE(at);
  SET_RESULT(at, value);
}
#endif
for (idx update = 0; update < COUNT; ++update) {
  const i64 position = OPERAND_1(update);
  if (position < 0 || position >= LENGTH || position % THREADS != MEMBER) continue;
  const idx at = (idx)position;
  const VALUE old = RESULT(at);
  const VALUE next = OPERAND_2(update);
  const VALUE value = COMBINE(old, next);
  SET_RESULT(at, value);
}
