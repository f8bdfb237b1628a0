// Compares Preheat's own declarations of a library, in the namespace `ours`, with those of the library's header.
#pragma once

#include <type_traits>

template <typename T>
struct Translate {
  using Type = T;
};
template <typename T>
using Real = typename Translate<T>::Type;
template <typename T>
struct Translate<T*> : Translate<std::type_identity<Real<T>*>> {};
template <typename T>
struct Translate<const T> : Translate<std::type_identity<const Real<T>>> {};
template <typename Result, typename... Parameters>
struct Translate<Result(Parameters...)> : Translate<std::type_identity<Real<Result>(Real<Parameters>...)>> {};
template <typename T>
struct Translate<std::type_identity<T>> {
  using Type = T;
};

#define STANDS_FOR(name, real)   \
  template <>                    \
  struct Translate<ours::name> { \
    using Type = real;           \
  };
#define SAME_SIZE(name, real) \
  STANDS_FOR(name, real)      \
  static_assert(sizeof(ours::name) == sizeof(real) && alignof(ours::name) == alignof(real));
#define SAME_SIGNATURE(name) static_assert(std::is_same_v<Real<decltype(ours::name)>, decltype(::name)>);
#define SAME_VALUE(name, real) static_assert(static_cast<int>(ours::name) == (real))
