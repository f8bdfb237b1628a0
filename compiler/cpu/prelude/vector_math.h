// Functions of each lane. The polynomials are minimax fits; all are within 4e-7 of the true value, relatively.
HELPER vf32 vabs(vf32 x) { return (vf32)((vi32)x & 0x7fffffff); }
HELPER vf32 vmin(vf32 a, vf32 b) { return vselect((a < b) | (a != a), a, b); }
HELPER vf32 vmax(vf32 a, vf32 b) { return vselect((a > b) | (a != a), a, b); }
HELPER vf32 one_with_sign_of(vf32 x) { return (vf32)(((vu32)x & 0x80000000U) | 0x3f800000U); }

HELPER vf32 vmultiply(vf32 a, vf32 b) {
  vf32 product = a * b;
#if defined(USE_AVX512) || defined(USE_AVX2) || LANES == 4
  OPAQUE(product);
#else
  __asm__("" : "+m"(product));  // it fits no register
#endif
  return product;
}

HELPER vf32 vsqrt(vf32 x) {
#if defined(USE_AVX512) || defined(USE_AVX2)
  __asm__("vsqrtps %1, %0" : "=v"(x) : "v"(x));
#else
  for (int lane = 0; lane < LANES; ++lane) x[lane] = sqrtf(x[lane]);
#endif
  return x;
}

// exp(x - n*ln(2)), for a whole n that brings that within ln(2)/2 of 0.
HELPER vf32 exp_near_zero(vf32 x, vf32 n) {
  const vf32 r = (x - n * 0x1.62e4p-1f) - n * 0x1.7f7d1cp-20f;
  const vf32 tail = (((0.0013814559f * r + 0.008368736f) * r + 0.04166839f) * r + 0.16666521f) * r + 0.49999994f;
  return (tail * r + 1.0f) * r + 1.0f;
}

// exp(x) = 2^n * exp(r), with n whole and |r| <= ln(2)/2.
HELPER vf32 vexp(vf32 x) {
  // Masked attention scores vanish here. They must not be multiplied into subnormals, which some CPUs do slowly.
  const vb8 vanishes = x < -104.0f;
  x = vselect(x > 89.0f, SPLAT(vf32, 89.0f), (vf32)((vi32)x & ~vanishes));
  // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
  const vf32 shifted = x * 1.44269504f + 0x1.8p23f;
  const vf32 unscaled = exp_near_zero(x, shifted - 0x1.8p23f);
  // 2^n in two factors, since n reaches past the exponent's range at both ends.
  const vi32 whole = (vi32)shifted - 0x4b400000;
  const vi32 half = whole >> 1;
  return (vf32)((vi32)(unscaled * (vf32)((half + 127) << 23) * (vf32)((whole - half + 127) << 23)) & ~vanishes);
}

HELPER vf32 verf(vf32 x) {
  const vf32 s = x * x;
  const vf32 p =
      ((((2.0664695e-06f * s + 0.000285063f) * s + 0.0037383765f) * s + 0.052668177f) * s + 0.18966752f) * s +
      1.1283791f;
  const vf32 q =
      ((((3.8270024e-05f * s + 0.0011573838f) * s + 0.0149143385f) * s + 0.11381925f) * s + 0.5014213f) * s + 1.0f;
  const vf32 y = x * p / q;
  return vselect((s >= 15.21f) | (vabs(y) > 1.0f), one_with_sign_of(x), y);
}

HELPER vf32 vtanh(vf32 x) {
  const vf32 s = x * x;
  const vf32 p = (((1.3354692e-08f * s + 2.0609106e-05f) * s + 0.0034955896f) * s + 0.13381027f) * s + 1.0f;
  const vf32 q = (((7.7765714e-07f * s + 0.00032856374f) * s + 0.025876988f) * s + 0.46714342f) * s + 1.0f;
  const vf32 y = x * p / q;
  return vselect((s >= 81.0f) | (vabs(y) > 1.0f), one_with_sign_of(x), y);
}
