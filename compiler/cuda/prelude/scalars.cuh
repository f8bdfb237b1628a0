// Rounded products, and 16-bit floats without the toolkit's headers.
HELPER f32 multiplyf(f32 a, f32 b) { return __fmul_rn(a, b); }
HELPER f64 multiply(f64 a, f64 b) { return __dmul_rn(a, b); }

HELPER f32 widen_f16(f16 x) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
  return wide;
}

HELPER f16 narrow_f16(f32 x) {
  f16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
  return narrow;
}

HELPER bf16 narrow_bf16(f32 x) {
  bf16 narrow;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
  return narrow;
}
