// Vectors of LANES elements. A vb8 is a mask: each lane is 0 or -1.
#define DECLARE_VECTOR(name, type) typedef type name __attribute__((vector_size(LANES * sizeof(type))));
DECLARE_VECTOR(vi8, i8)
DECLARE_VECTOR(vi16, i16)
DECLARE_VECTOR(vi32, i32)
DECLARE_VECTOR(vi64, i64)
DECLARE_VECTOR(vu8, u8)
DECLARE_VECTOR(vu16, u16)
DECLARE_VECTOR(vu32, u32)
DECLARE_VECTOR(vu64, u64)
DECLARE_VECTOR(vf32, f32)
DECLARE_VECTOR(vf64, f64)
DECLARE_VECTOR(vb8, i32)
typedef vf32 unaligned_vf32 __attribute__((aligned(1)));
typedef u8 vu8_padded __attribute__((vector_size(16)));
typedef vu8 unaligned_vu8 __attribute__((aligned(1)));
typedef vu16 unaligned_vu16 __attribute__((aligned(1)));

#if LANES == 16 && defined(__AVX512F__)
#define USE_AVX512
#elif LANES == 8 && defined(__AVX2__)
#define USE_AVX2
#endif

#define UNROLLED _Pragma("GCC unroll 16")

// Subtracting zero keeps every value, where adding it would lose -0.
#define SPLAT(type, x) ((x) - (type){0})

HELPER vi32 lane_numbers(void) {
  static const i32 numbers[16] __attribute__((aligned(64))) = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return *(const vi32*)numbers;
}

// The lanes in [first, end).
HELPER vb8 lanes_between(idx first, idx end) {
  return (lane_numbers() >= (i32)index_min(index_max(first, 0), LANES)) &
         (lane_numbers() < (i32)index_min(index_max(end, 0), LANES));
}

HELPER vf32 vselect(vb8 mask, vf32 a, vf32 b) { return (vf32)((mask & (vi32)a) | (~mask & (vi32)b)); }

// Exchanges each lane with the one whose number differs by `bit`.
HELPER vf32 swap_lanes(vf32 x, int bit) {
#ifdef __clang__
  vf32 swapped;
  for (int lane = 0; lane < LANES; ++lane) swapped[lane] = x[lane ^ bit];
  return swapped;
#else
  return __builtin_shuffle(x, lane_numbers() ^ bit);
#endif
}

// A load touches only the lanes in [first, end), which lie within [0, LANES), and gives 0 in the others. A store
// touches the first `count`.

HELPER vf32 load_f32(const f32* p, idx first, idx end) {
  if (__builtin_expect(first == 0 && end == LANES, 1)) return *(const unaligned_vf32*)p;
  vf32 x = {0};
  if (first >= end) return x;
#if defined(USE_AVX512)
  return __builtin_ia32_loadups512_mask(p, x, (u16)((1U << end) - (1U << first)));
#elif defined(USE_AVX2)
  return __builtin_ia32_maskloadps256((const vf32*)p, lanes_between(first, end));
#else
  for (idx lane = first; lane < end; ++lane) x[lane] = p[lane];
  return x;
#endif
}

HELPER void store_f32(f32* p, vf32 x, idx count) {
  if (__builtin_expect(count == LANES, 1)) {
    *(unaligned_vf32*)p = x;
    return;
  }
#if defined(USE_AVX512)
  __builtin_ia32_storeups512_mask(p, x, (u16)((1U << count) - 1));
#elif defined(USE_AVX2)
  __builtin_ia32_maskstoreps256((vf32*)p, lanes_between(0, count), x);
#else
  for (idx lane = 0; lane < count; ++lane) p[lane] = x[lane];
#endif
}

HELPER vb8 load_bool(const b8* p, idx first, idx end) {
  vu8 x = {0};
  if (__builtin_expect(first == 0 && end == LANES, 1)) {
    x = *(const unaligned_vu8*)p;
  } else {
    for (idx lane = first; lane < end; ++lane) x[lane] = p[lane];
  }
#if defined(USE_AVX512) || defined(USE_AVX2)
  vi32 wide;
  vu8_padded bytes = {0};
  __builtin_memcpy(&bytes, &x, LANES);
  __asm__("vpmovzxbd %1, %0" : "=v"(wide) : "v"(bytes));
  return wide != 0;
#else
  return __builtin_convertvector(x, vi32) != 0;
#endif
}

HELPER vu16 load_halves(const u16* p, idx first, idx end) {
  if (__builtin_expect(first == 0 && end == LANES, 1)) return *(const unaligned_vu16*)p;
  vu16 x = {0};
  for (idx lane = first; lane < end; ++lane) x[lane] = p[lane];
  return x;
}

HELPER vf32 load_f16(const f16* p, idx first, idx end) {
  const vu16 halves = load_halves(p, first, end);
  vf32 x;
#if defined(USE_AVX512) || defined(USE_AVX2)
  __asm__("vcvtph2ps %1, %0" : "=v"(x) : "vm"(halves));
#else
  for (int lane = 0; lane < LANES; ++lane) x[lane] = widen_f16(halves[lane]);
#endif
  return x;
}

HELPER vf32 load_bf16(const bf16* p, idx first, idx end) {
  return (vf32)(__builtin_convertvector(load_halves(p, first, end), vu32) << 16);
}
