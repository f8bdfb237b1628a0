// What generated code uses on every target. It is both C and CUDA C++; the target defines HELPER and INDEX_TYPE.
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
typedef u8 b8;     // bool
typedef u16 f16;   // in memory; values are computed as f32
typedef u16 bf16;  // likewise
typedef INDEX_TYPE idx;

HELPER idx floor_div(idx a, idx b) { return b <= 0 ? 0 : a / b - (a % b < 0); }
HELPER idx floor_mod(idx a, idx b) { return a - floor_div(a, b) * b; }
HELPER idx index_min(idx a, idx b) { return a < b ? a : b; }
HELPER idx index_max(idx a, idx b) { return a > b ? a : b; }

typedef union {
  u32 bits;
  f32 value;
} f32_view;

HELPER f32 f32_from_bits(u32 bits) {
  f32_view view;
  view.bits = bits;
  return view.value;
}

HELPER u32 bits_of_f32(f32 value) {
  f32_view view;
  view.value = value;
  return view.bits;
}

typedef union {
  u64 bits;
  f64 value;
} f64_view;

HELPER f64 f64_from_bits(u64 bits) {
  f64_view view;
  view.bits = bits;
  return view.value;
}

HELPER u64 bits_of_f64(f64 value) {
  f64_view view;
  view.value = value;
  return view.bits;
}

HELPER f32 widen_f32(f32 x) { return x; }
HELPER f32 widen_bf16(bf16 x) { return f32_from_bits((u32)x << 16); }
