// A thread's kLanes neighbouring elements, which move to and from memory in accesses of up to 16 bytes.
template <typename T>
struct alignas(kLanes * sizeof(T) < 16 ? kLanes * sizeof(T) : 16) Pack {
  T at[kLanes];
};

template <typename T>
HELPER Pack<T> load_pack(const T* from) {
  return *(const Pack<T>*)from;
}

template <typename T>
HELPER void store_pack(T* to, Pack<T> pack) {
  *(Pack<T>*)to = pack;
}

#define EACH_LANE(variable) _Pragma("unroll") for (int variable = 0; variable < kLanes; ++variable)
