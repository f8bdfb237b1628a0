// cvt, and the instructions that only move bits.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>

#include "machine/halves.h"
#include "ptx/lowering.h"

namespace gpusim::ptx {
namespace {

using W = uint32_t;

// Calls f with a zero of the type that holds an extended value of `type`.
LaneFunction with_integer(Type type, auto f) {
  if (type.kind == Type::Signed) return type.is_wide() ? f(int64_t{}) : f(int32_t{});
  return type.is_wide() ? f(uint64_t{}) : f(uint32_t{});
}

LaneFunction with_float(Type type, auto f) { return type.is_wide() ? f(double{}) : f(float{}); }

template <typename I, typename F>
I clamp_to(F a) {
  using Limits = std::numeric_limits<I>;
  if (a <= static_cast<F>(Limits::min())) return Limits::min();
  return a >= static_cast<F>(Limits::max()) ? Limits::max() : static_cast<I>(a);
}

// Rounds so that a second rounding, to fewer bits, gives what one rounding would have.
float round_to_odd(double a) {
  const float nearest = static_cast<float>(a);
  if (nearest == a || std::isnan(a)) return nearest;
  return std::bit_cast<float>((std::bit_cast<W>(nearest) - (std::abs(nearest) > std::abs(a))) | 1);
}

Reg to_half(Lowering& l, Reg single, Type half) {
  return l.compute(half == kF16 ? lanewise<float>([](float a) { return to_f16(a); })
                                : lanewise<float>([](float a) { return to_bf16(a); }),
                   {single});
}

Reg pack_halves(Lowering& l, Reg low, Reg high) {
  return l.compute(lanewise<W, W>([](W a, W b) { return (a & 0xffff) | b << 16; }), {low, high});
}

// Without one of the modifiers .rni, .rzi, .rmi and .rpi, returns `value`.
Reg round_to_integer(Lowering& l, Reg value, Type type) {
  const auto apply = [&](auto f) {
    return l.compute(type.is_wide() ? lanewise<double>(f) : lanewise<float>(f), {value});
  };
  if (l.take("rni")) return apply([](auto a) { return std::nearbyint(a); });
  if (l.take("rzi")) return apply([](auto a) { return std::trunc(a); });
  if (l.take("rmi")) return apply([](auto a) { return std::floor(a); });
  if (l.take("rpi")) return apply([](auto a) { return std::ceil(a); });
  return value;
}

// Saturates. NaN gives 0 from an f32 to at most 32 bits, and otherwise only the top bit.
Reg float_to_integer(Lowering& l, Reg value, Type from, Type to) {
  l.take("sat");
  const auto convert = [&]<typename F>(F) {
    const auto into = []<typename I>(I) {
      return lanewise<F>([](F a) -> I {
        constexpr I kFromNan = sizeof(F) == 8 || sizeof(I) == 8 ? I(uint64_t{1} << (8 * sizeof(I) - 1)) : 0;
        return std::isnan(a) ? kFromNan : clamp_to<I>(a);
      });
    };
    if (to.bytes >= 4) return with_integer(to, into);
    if (to.kind == Type::Signed) return to.bytes == 1 ? into(int8_t{}) : into(int16_t{});
    return to.bytes == 1 ? into(uint8_t{}) : into(uint16_t{});
  };
  return l.compute(with_float(from, convert), {value});
}

Reg from_float(Lowering& l, Reg value, Type from, Type to, int rounding) {
  const bool flushes = l.take("ftz");
  if (flushes && from == kF32) value = flush_subnormal(l, value, from);
  value = round_to_integer(l, value, from);
  if (to.is_integer()) return float_to_integer(l, value, from, to);
  if (to == kTf32) {
    if (from != kF32 || !l.take("rna")) l.unknown();
    return l.compute(
        lanewise<W>([](W a) { return (a & 0x7fffffff) > kInfinityBits ? 0x7fffe000 : (a + 0x1000) & ~0x1fffu; }),
        {value});
  }
  if (to.bytes == 2) {
    if (rounding != FE_TONEAREST) l.unknown();
    if (from == kF64) value = l.compute(lanewise<double>([](double a) { return round_to_odd(a); }), {value});
    return to_half(l, value, to);
  }
  if (to == kF64) return from == to ? value : l.compute(lanewise<float>([](float a) { return double{a}; }), {value});
  if (from == kF64) value = l.compute(lanewise<double>([](double a) -> float { return a; }), {value}, rounding);
  if (flushes) value = flush_subnormal(l, value, to);
  return l.take("sat") ? saturate(l, value) : value;
}

Reg from_integer(Lowering& l, Reg value, Type from, Type to, int rounding) {
  if (to.is_integer()) return to.is_wide() ? l.widen(value, from) : l.extend(l.narrow(value), to);
  const Type via = to == kF32 ? kF32 : kF64;
  const auto convert = [&]<typename F>(F) {
    return with_integer(from, []<typename I>(I) { return lanewise<I>([](I a) { return static_cast<F>(a); }); });
  };
  return from_float(l, l.compute(with_float(via, convert), {value}, rounding), via, to, rounding);
}

void lower_mov(Lowering& l) {
  const Type type = l.take_type(), half{Type::Bits, static_cast<uint8_t>(type.bytes / 2)};
  if (l.operand(1).kind == Operand::List) {
    const size_t count = l.operand(1).items.size() == 4 && type.is_wide() ? 4 : 2;
    if (type.bytes < 4) l.unknown();
    std::vector<Reg> parts;
    for (const Operand& part : l.elements(1, count)) parts.push_back(l.read(part, half));
    if (count == 4) parts = {pack_halves(l, parts[0], parts[1]), pack_halves(l, parts[2], parts[3])};
    const LaneFunction pack_words = lanewise<W, W>([](W a, W b) { return a | uint64_t{b} << 32; });
    l.write(type.is_wide() ? l.compute(pack_words, {parts[0], parts[1]}) : pack_halves(l, parts[0], parts[1]), type);
  } else if (l.operand(0).kind == Operand::List) {
    const size_t count = l.operand(0).items.size();
    if (count == 0 || type.bytes % (2 * count)) l.unknown();
    const LaneFunction part_at = type.is_wide() ? lanewise<uint64_t, W>([](uint64_t a, W n) -> W { return a >> n; })
                                                : lanewise<W, W>([](W a, W n) { return a >> n; });
    const Reg whole = l.read(1, type);
    for (size_t i = 0; i < count; ++i) {
      l.write(l.operand(0).items[i], l.compute(part_at, {whole, l.constant(8 * type.bytes / count * i)}), half);
    }
  } else {
    l.write(l.read(1, type), type);
  }
}

}  // namespace

bool lower_move(Lowering& l) {
  if (l.opcode() == "mov") {
    lower_mov(l);
  } else if (l.opcode() == "selp") {
    const Type type = l.take_type();
    const auto select = [](auto a, auto b, W chooses_a) { return chooses_a ? a : b; };
    l.write(l.compute(type.is_wide() ? lanewise<uint64_t, uint64_t, W>(select) : lanewise<W, W, W>(select),
                      {l.read(1, type), l.read(2, type), l.read(3, kPredicate)}),
            type);
  } else {
    return false;
  }
  return true;
}

bool lower_conversion(Lowering& l) {
  if (l.opcode() != "cvt") return false;
  const int rounding = std::max(take_rounding(l), FE_TONEAREST);
  if (const int pair = l.take_one_of({"f16x2", "bf16x2"}); pair >= 0) {
    if (l.take_type() != kF32 || rounding != FE_TONEAREST) l.unknown();
    const Type half = pair ? kBF16 : kF16;
    l.write(pack_halves(l, to_half(l, l.read(2, kF32), half), to_half(l, l.read(1, kF32), half)), kU32);
    return true;
  }
  const Type to = l.take_type();
  Type from = l.take_type();
  Reg value = l.read(1, from);
  if (from == kF16 || from == kBF16) {
    value = l.compute(
        from == kF16 ? lanewise<W>([](W a) { return from_f16(a); }) : lanewise<W>([](W a) { return from_bf16(a); }),
        {value});
    from = kF32;
  }
  l.write((from.is_integer() ? from_integer : from_float)(l, l.extend(value, from), from, to, rounding), to);
  return true;
}

}  // namespace gpusim::ptx
