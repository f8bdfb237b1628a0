// Single instructions, for the expressions of scalar_test.cc.
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;

// clang-format off
#define PTX(Result, name, parameters, text, output, ...) \
  __device__ Result name parameters { Result r; asm(text : output(r) : __VA_ARGS__); return r; }

PTX(uint32_t, bfe_u, (uint32_t a, int p, int n), "bfe.u32 %0, %1, %2, %3;", "=r", "r"(a), "r"(p), "r"(n))
PTX(int64_t, bfe_s, (int64_t a, int p, int n), "bfe.s64 %0, %1, %2, %3;", "=l", "l"(a), "r"(p), "r"(n))
PTX(uint32_t, bfi, (uint32_t a, uint32_t b), "bfi.b32 %0, %1, %2, 5, 9;", "=r", "r"(a), "r"(b))
PTX(uint32_t, lop3, (uint32_t a, uint32_t b, uint32_t c), "lop3.b32 %0, %1, %2, %3, 0xCA;", "=r", "r"(a), "r"(b), "r"(c))
PTX(uint32_t, prmt, (uint32_t a, uint32_t b), "prmt.b32 %0, %1, %2, 0x9160;", "=r", "r"(a), "r"(b))
PTX(uint32_t, dp2a, (uint32_t a, uint32_t b, uint32_t c), "dp2a.hi.s32.u32 %0, %1, %2, %3;", "=r", "r"(a), "r"(b), "r"(c))
PTX(uint32_t, dp4a, (uint32_t a, uint32_t c), "dp4a.u32.s32 %0, %1, 0xff000201, %2;", "=r", "r"(a), "r"(c))
PTX(uint32_t, shl, (uint32_t a, uint32_t n), "shl.b32 %0, %1, %2;", "=r", "r"(a), "r"(n))
PTX(int32_t, shr, (int32_t a, uint32_t n), "shr.s32 %0, %1, %2;", "=r", "r"(a), "r"(n))
PTX(float, max_nan, (float a, float b), "max.NaN.f32 %0, %1, %2;", "=f", "f"(a), "f"(b))
PTX(float, min_nan, (float a, float b), "min.NaN.f32 %0, %1, %2;", "=f", "f"(a), "f"(b))
PTX(uint16_t, to_f16, (float a), "cvt.rn.f16.f32 %0, %1;", "=h", "f"(a))
PTX(uint16_t, to_f16, (double a), "cvt.rn.f16.f64 %0, %1;", "=h", "d"(a))
PTX(uint16_t, to_bf16, (float a), "cvt.rn.bf16.f32 %0, %1;", "=h", "f"(a))
PTX(float, from_f16, (uint16_t a), "cvt.f32.f16 %0, %1;", "=f", "h"(a))
PTX(float, from_bf16, (uint16_t a), "{ .reg .b16 z; mov.b16 z, 0; mov.b32 %0, {z, %1}; }", "=f", "h"(a))
PTX(uint32_t, to_f16x2, (float a, float b), "cvt.rn.f16x2.f32 %0, %1, %2;", "=r", "f"(a), "f"(b))
PTX(uint32_t, to_bf16x2, (float a, float b), "cvt.rn.bf16x2.f32 %0, %1, %2;", "=r", "f"(a), "f"(b))
PTX(uint32_t, to_tf32, (float a), "cvt.rna.tf32.f32 %0, %1;", "=r", "f"(a))
// clang-format on
