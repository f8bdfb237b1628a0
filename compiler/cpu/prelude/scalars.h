// The scalar functions that the process's libm provides, rounded products, and 16-bit floats.
#define DECLARE_UNARY(name) \
  f64 name(f64);            \
  f32 name##f(f32);
DECLARE_UNARY(fabs)
DECLARE_UNARY(exp)
DECLARE_UNARY(log)
DECLARE_UNARY(sqrt)
DECLARE_UNARY(erf)
DECLARE_UNARY(tanh)
DECLARE_UNARY(sin)
DECLARE_UNARY(cos)
DECLARE_UNARY(floor)
DECLARE_UNARY(ceil)
DECLARE_UNARY(rint)
f64 fmod(f64, f64);
f32 fmodf(f32, f32);
f64 pow(f64, f64);
f32 powf(f32, f32);

// Hides a value's origin from the compiler, at no cost.
#ifdef __aarch64__
#define OPAQUE(x) __asm__("" : "+w"(x))
#else
#define OPAQUE(x) __asm__("" : "+v"(x))
#endif

HELPER f32 multiplyf(f32 a, f32 b) {
  f32 product = a * b;
  OPAQUE(product);
  return product;
}

HELPER f64 multiply(f64 a, f64 b) {
  f64 product = a * b;
  OPAQUE(product);
  return product;
}

HELPER f32 widen_f16(f16 x) {
#ifdef __F16C__
  f32 wide;
  __asm__("vcvtph2ps %1, %0" : "=x"(wide) : "x"(f32_from_bits(x)));
  return wide;
#else
  const u32 sign = (u32)(x & 0x8000) << 16;
  const u32 rest = (u32)(x & 0x7fff) << 13;
  if ((x & 0x7c00) == 0x7c00) return f32_from_bits(sign | 0x7f800000 | rest);
  return f32_from_bits(sign | rest) * 0x1p112f;  // moves the exponent's bias from 15 to 127
#endif
}

HELPER f16 narrow_f16(f32 x) {
  const u32 sign = (bits_of_f32(x) >> 16) & 0x8000;
  const u32 rest = bits_of_f32(x) & 0x7fffffff;
  if (x != x) return sign | 0x7e00;
  if (fabsf(x) >= 65520.0f) return sign | 0x7c00;
  if (fabsf(x) < 0x1p-14f) return sign | (bits_of_f32(fabsf(x) + 0.5f) & 0x7ff);  // the addition rounds a subnormal
  return sign | ((rest - (112U << 23) + 0xfff + ((rest >> 13) & 1)) >> 13);
}

HELPER bf16 narrow_bf16(f32 x) {
  const u32 bits = bits_of_f32(x);
  return x != x ? (bits >> 16) | 0x40 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}
