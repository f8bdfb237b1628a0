// Brings a product's operands into shared memory. Both lie there the same way: one line for each row or column of the
// tile, holding 64 bytes of depth in four chunks. The 16 spare bytes put eight neighbouring lines in different banks.
constexpr int kChunksPerLine = 4;
constexpr int kLineBytes = 80;

enum class Format { f32, f16, bf16 };

template <Format kFormat>
constexpr int kChunkElements = kFormat == Format::f32 ? 4 : 8;

// How a chunk is read.
enum class Fetch {
  async,            // 16 aligned bytes, already in the staged format
  vectors,          // 32 aligned bytes of f32, to be narrowed
  elements,         // one at a time, with neighbouring threads along the depth
  elements_across,  // one at a time, with neighbouring threads on neighbouring lines
};

HELPER u32 shared_address(const void* p) { return (u32)__cvta_generic_to_shared(p); }

// Copies 16 bytes, or writes zeros and reads nothing.
HELPER void copy_async(void* to, const void* from, bool inside) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from)), "r"(inside ? 16 : 0)
               : "memory");
}

HELPER void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kGroupsLeft>
HELPER void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kGroupsLeft) : "memory");
}

template <Format kFormat, typename T>
HELPER f32 widen(T x) {
  if constexpr (kFormat == Format::f32) return x;
  if constexpr (kFormat == Format::f16) return widen_f16(x);
  if constexpr (kFormat == Format::bf16) return widen_bf16(x);
}

// Word `i` of the chunk that holds `values`.
template <Format kFormat>
HELPER u32 chunk_word(const f32* values, int i) {
  u32 word;
  if constexpr (kFormat == Format::f32) {
    word = __float_as_uint(values[i]);
  } else if constexpr (kFormat == Format::f16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(values[2 * i + 1]), "f"(values[2 * i]));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(values[2 * i + 1]), "f"(values[2 * i]));
  }
  return word;
}

struct Place {
  idx offset;
  bool inside;  // otherwise it is padding, which is 0
};

// The summed axes. Each tap's depth is rounded up to whole chunks, so that no chunk spans two taps.
struct Depth {
  idx taps;
  idx elements;
  idx chunks;  // in one tap
};

// One thread's share of staging kLines lines of an operand. `locate(line, tap, depth)` gives a Place in `data`.
template <int kLines, int kThreads, Format kSource, Format kStaged, Fetch kFetch, typename T, typename Locate>
struct Stager {
  static constexpr int kChunks = kLines * kChunksPerLine / kThreads;
  static constexpr int kElements = kChunkElements<kStaged>;

  const T* data;
  Locate locate;
  idx first_line;
  idx lines;
  f32 held[kChunks][kElements];

  static HELPER int line_of(int i) {
    const int chunk = threadIdx.x + i * kThreads;
    return kFetch == Fetch::elements_across ? chunk % kLines : chunk / kChunksPerLine;
  }

  static HELPER int slot_of(int i) {
    const int chunk = threadIdx.x + i * kThreads;
    return kFetch == Fetch::elements_across ? chunk / kLines : chunk % kChunksPerLine;
  }

  static HELPER char* destination(char* stage, int i) { return stage + line_of(i) * kLineBytes + slot_of(i) * 16; }

  // Starts reading one step of the depth. Lines past the end repeat the last one: their sums are never stored.
  HELPER void fetch(char* stage, idx step, Depth depth) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const idx line = index_min(first_line + line_of(i), lines - 1);
      const idx chunk = step * kChunksPerLine + slot_of(i);
      const bool exists = chunk < depth.taps * depth.chunks;
      const idx tap = depth.taps == 1 || !exists ? 0 : chunk / depth.chunks;
      const idx first = exists ? (chunk - tap * depth.chunks) * kElements : 0;
      if constexpr (kFetch == Fetch::async) {
        const Place place = locate(line, tap, first);
        copy_async(destination(stage, i), data + (place.inside ? place.offset : 0), exists && place.inside);
      } else if constexpr (kFetch == Fetch::vectors) {
        const Place place = locate(line, tap, first);
#pragma unroll
        for (int e = 0; e < kElements; e += 4) {
          const float4 four = exists && place.inside ? *(const float4*)(data + place.offset + e) : float4{};
          held[i][e] = four.x, held[i][e + 1] = four.y, held[i][e + 2] = four.z, held[i][e + 3] = four.w;
        }
      } else {
#pragma unroll
        for (int e = 0; e < kElements; ++e) {
          const Place place = locate(line, tap, first + e);
          held[i][e] = exists && place.inside && first + e < depth.elements ? widen<kSource>(data[place.offset]) : 0.0f;
        }
      }
    }
  }

  // Writes what fetch() read into registers. Arithmetic between the two hides the latency.
  HELPER void deposit(char* stage) const {
    if constexpr (kFetch != Fetch::async) {
#pragma unroll
      for (int i = 0; i < kChunks; ++i) {
        *(uint4*)destination(stage, i) = {chunk_word<kStaged>(held[i], 0), chunk_word<kStaged>(held[i], 1),
                                          chunk_word<kStaged>(held[i], 2), chunk_word<kStaged>(held[i], 3)};
      }
    }
  }
};

template <int kLines, int kThreads, Format kSource, Format kStaged, Fetch kFetch, typename T, typename Locate>
HELPER auto make_stager(const T* data, Locate locate, idx first_line, idx lines) {
  return Stager<kLines, kThreads, kSource, kStaged, kFetch, T, Locate>{data, locate, first_line, lines};
}
