// Each thread takes one run of the line, and starts from the total of the runs before it.
const idx run = (LENGTH + THREADS - 1) / THREADS;
const idx first = MEMBER * run;
const idx last = index_min(first + run, LENGTH);
VALUE total = IDENTITY;
#if THREADS > 1
__shared__ VALUE run_totals[THREADS];
for (idx at = first; at < last; ++at) {
  const VALUE next = SOURCE(at);
  total = COMBINE(total, next);
}
run_totals[MEMBER] = total;
__syncthreads();
total = IDENTITY;
for (idx earlier = 0; earlier < MEMBER; ++earlier) {
  const VALUE next = run_totals[earlier];
  total = COMBINE(total, next);
}
#endif
for (idx at = first; at < last; ++at) {
  const VALUE next = SOURCE(at);
  total = COMBINE(total, next);
  SET_RESULT(at, total);
}
