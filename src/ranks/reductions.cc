#include "ranks/reductions.h"

#include <array>

#include "base/dtype.h"
#include "base/error.h"

namespace preheat {
namespace {

using Reduction = pb::Collective::Reduction;

template <Reduction How, typename T>
T combine(T x, T y) {
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if constexpr (How == pb::Collective::SUM) return static_cast<T>(static_cast<Wide>(x) + static_cast<Wide>(y));
  if constexpr (How == pb::Collective::PRODUCT) return static_cast<T>(static_cast<Wide>(x) * static_cast<Wide>(y));
  const bool is_nan = x != x;  // NOLINT(misc-redundant-expression)
  return is_nan || (How == pb::Collective::MIN ? x < y : x > y) ? x : y;
}

template <typename T>
struct Plain {
  using Stored = T;
  static T load(T value) { return value; }
  static T store(T value) { return value; }
};

template <float (*Load)(uint16_t), uint16_t (*Store)(float)>
struct Half {
  using Stored = uint16_t;
  static float load(uint16_t bits) { return Load(bits); }
  static uint16_t store(float value) { return Store(value); }
};

template <Reduction How, typename Form>
void reduce(void* in, void* in_out, int* count, mpi::Datatype* /*datatype*/) {  // NOLINT(*-non-const-parameter)
  const auto* from = static_cast<const typename Form::Stored*>(in);
  auto* to = static_cast<typename Form::Stored*>(in_out);
  for (int i = 0, end = *count; i < end; ++i) to[i] = Form::store(combine<How>(Form::load(from[i]), Form::load(to[i])));
}

template <typename Form>
constexpr std::array kFunctions = {reduce<pb::Collective::SUM, Form>, reduce<pb::Collective::PRODUCT, Form>,
                                   reduce<pb::Collective::MIN, Form>, reduce<pb::Collective::MAX, Form>};

}  // namespace

mpi::UserFunction* reduction_function(DType dtype, Reduction reduction) {
  switch (dtype) {
    case DType::f16: return kFunctions<Half<f16_to_float, float_to_f16>>[reduction];
    case DType::bf16: return kFunctions<Half<bf16_to_float, float_to_bf16>>[reduction];
    case DType::f32: return kFunctions<Plain<float>>[reduction];
    case DType::f64: return kFunctions<Plain<double>>[reduction];
    case DType::i8: return kFunctions<Plain<int8_t>>[reduction];
    case DType::i16: return kFunctions<Plain<int16_t>>[reduction];
    case DType::i32: return kFunctions<Plain<int32_t>>[reduction];
    case DType::i64: return kFunctions<Plain<int64_t>>[reduction];
    case DType::boolean:  // which is lowered to a minimum or a maximum
    case DType::u8: return kFunctions<Plain<uint8_t>>[reduction];
    case DType::u16: return kFunctions<Plain<uint16_t>>[reduction];
    case DType::u32: return kFunctions<Plain<uint32_t>>[reduction];
    case DType::u64: return kFunctions<Plain<uint64_t>>[reduction];
  }
  fail_internal("a reduction has an unknown dtype");
}

}  // namespace preheat
