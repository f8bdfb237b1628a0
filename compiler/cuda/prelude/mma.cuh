// Tensor cores; staged f32 is multiplied as tf32. In bytes the three formats' fragments are alike: each mma takes two
// chunks of depth. Of the 16 by 8 sums, a lane has columns lane % 4 * 2 and the next, in rows lane / 4 and 8 below.
template <Format kStaged>
HELPER u32 round_for_mma(u32 word) {
  if constexpr (kStaged == Format::f32) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
  return word;
}

// Four matrices of 8 lines by one chunk. Lanes 8m to 8m + 7 name the lines of matrix m.
template <Format kStaged>
HELPER void load_matrices(u32 (&words)[4], const char* line) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(line))
               : "memory");
#pragma unroll
  for (u32& word : words) word = round_for_mma<kStaged>(word);
}

// The same for 16-bit elements, with each matrix transposed.
HELPER void load_transposed_matrices(u32 (&words)[4], const char* line) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(line))
               : "memory");
}

// `a` is rows 0-7 and 8-15 of the first chunk, then of the second. `b0` and `b1` are the two chunks of 8 columns.
template <Format kStaged>
HELPER void mma(f32 (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(shape, type)                                                          \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type            \
               ".f32"                                                             \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                   \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kStaged == Format::f32) MMA("m16n8k8", "tf32");
  if constexpr (kStaged == Format::f16) MMA("m16n8k16", "f16");
  if constexpr (kStaged == Format::bf16) MMA("m16n8k16", "bf16");
#undef MMA
}
