#include <math.h>

void compute(Arguments a, int64_t row) {
  float* x = a.x + row * a.width;
  for (int64_t i = 0; i < a.width; ++i) x[i] = a.gain * copysignf(fmaxf(fabsf(x[i]) - a.limits[i], 0), x[i]);
}
