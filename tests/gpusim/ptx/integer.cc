// Integer, bit and predicate instructions. 16-bit ones run as 32-bit ones on extended operands.
#include <algorithm>
#include <bit>

#include "ptx/lowering.h"

namespace gpusim::ptx {
namespace {

template <typename T>
constexpr uint32_t kBits = 8 * sizeof(T);

template <typename U>
U low_bits(uint32_t count) {
  return count >= kBits<U> ? ~U{0} : (U{1} << count) - 1;
}

template <typename T>
T shift_right(T a, uint32_t count) {
  return count < kBits<T> ? a >> count : std::is_signed_v<T> ? a >> (kBits<T> - 1) : 0;
}

// The manual leaves division by zero to the machine.
template <typename T>
T divide(T a, T b) {
  if (b == 0) return ~T{0};
  return std::is_signed_v<T> && b == ~T{0} ? -std::make_unsigned_t<T>(a) : a / b;
}

template <typename T>
T remainder(T a, T b) {
  if (b == 0) return ~T{0};
  return std::is_signed_v<T> && b == ~T{0} ? 0 : a % b;
}

template <typename T>
T extract_field(T a, uint32_t position, uint32_t length) {
  position &= 0xff;
  length &= 0xff;
  const T field = shift_right(a, position), mask = low_bits<std::make_unsigned_t<T>>(length);
  const bool negative = std::is_signed_v<T> && length > 0 && (shift_right(field, length - 1) & 1);
  return negative ? field | ~mask : field & mask;
}

template <typename U>
U insert_field(U field, U base, uint32_t position, uint32_t length) {
  position &= 0xff;
  if (position >= kBits<U>) return base;
  const U mask = low_bits<U>(length & 0xff) << position;
  return (base & ~mask) | (field << position & mask);
}

uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t selectors) {
  const uint64_t bytes = uint64_t{b} << 32 | a;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const uint32_t byte = bytes >> (selectors & 7) * 8 & 0xff;
    result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

uint32_t look_up_bits(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row) {
    result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) & -(table >> row & 1);
  }
  return result;
}

template <typename U>
U reverse_bits(U a) {
  U result = 0;
  for (uint32_t i = 0; i < kBits<U>; ++i) result = result << 1 | (a >> i & 1);
  return result;
}

// Instructions that do not depend on the sign.
template <typename U>
Reg sign_blind(Lowering& l, Type type) {
  const std::string_view op = l.opcode();
  const auto unary = [&](auto f) { return l.compute(lanewise<U>(f), {l.read(1, type)}); };
  const auto binary = [&](auto f) { return l.compute(lanewise<U, U>(f), {l.read(1, type), l.read(2, type)}); };
  if (op == "not") return unary([](U a) { return ~a; });
  if (op == "neg") return unary([](U a) { return -a; });
  if (op == "popc") return unary([](U a) { return std::popcount(a); });
  if (op == "clz") return unary([](U a) { return std::countl_zero(a); });
  if (op == "brev") return unary([](U a) { return reverse_bits(a); });
  if (op == "bfind" && type.kind == Type::Unsigned) {
    if (l.take("shiftamt")) return unary([](U a) { return a ? std::countl_zero(a) : -1; });
    return unary([](U a) { return static_cast<int>(std::bit_width(a)) - 1; });
  }
  if (op == "and") return binary([](U a, U b) { return a & b; });
  if (op == "or") return binary([](U a, U b) { return a | b; });
  if (op == "xor") return binary([](U a, U b) { return a ^ b; });
  if (op == "shl") {
    return l.compute(lanewise<U, uint32_t>([](U a, uint32_t count) { return count < kBits<U> ? a << count : 0; }),
                     {l.read(1, type), l.read(2, kU32)});
  }
  if (op == "bfi") {
    return l.compute(lanewise<U, U, uint32_t, uint32_t>([](auto... in) { return insert_field(in...); }),
                     {l.read(1, type), l.read(2, type), l.read(3, kU32), l.read(4, kU32)});
  }
  if (type.bytes != 4) l.unknown();
  using W = uint32_t;
  const Reg a = l.read(1, type), b = l.read(2, type), c = l.read(3, type);
  if (op == "prmt") return l.compute(lanewise<W, W, W>([](auto... in) { return permute_bytes(in...); }), {a, b, c});
  if (op == "lop3") {
    return l.compute(lanewise<W, W, W, W>([](auto... in) { return look_up_bits(in...); }), {a, b, c, l.read(4, type)});
  }
  const int direction = l.take_one_of({"l", "r"}), mode = l.take_one_of({"wrap", "clamp"});
  if (op != "shf" || direction < 0 || mode < 0) l.unknown();
  const Reg count = l.compute(
      mode ? lanewise<W>([](W n) { return std::min(n, 32u); }) : lanewise<W>([](W n) { return n & 31; }), {c});
  return l.compute(
      direction ? lanewise<W, W, W>([](W lo, W hi, W n) -> W { return (uint64_t{hi} << 32 | lo) >> n % 64; })
                : lanewise<W, W, W>([](W lo, W hi, W n) -> W { return (uint64_t{hi} << 32 | lo) << n % 64 >> 32; }),
      {a, b, count});
}

// dp4a multiplies four bytes by four bytes, and dp2a two halves by the low or the high two bytes.
Reg dot_product(Lowering& l, Type a_type) {
  const Type b_type = l.take_type();
  const uint32_t terms = l.opcode() == "dp4a" ? 4 : 2;
  const int half = terms == 4 ? 0 : l.take_one_of({"lo", "hi"});
  if (half < 0 || a_type.bytes != 4 || b_type.bytes != 4) l.unknown();
  const auto field = [&](size_t operand, Type type, uint32_t position, uint32_t length) {
    const auto extract = [](auto... in) { return extract_field(in...); };
    return l.compute(type.kind == Type::Signed ? lanewise<int32_t, uint32_t, uint32_t>(extract)
                                               : lanewise<uint32_t, uint32_t, uint32_t>(extract),
                     {l.read(operand, type), l.constant(position), l.constant(length)});
  };
  Reg total = l.read(3, kU32);
  for (uint32_t i = 0; i < terms; ++i) {
    total = l.compute(lanewise<uint32_t, uint32_t, uint32_t>([](auto a, auto b, auto c) { return a * b + c; }),
                      {field(1, a_type, i * 32 / terms, 32 / terms), field(2, b_type, half * 16 + i * 8, 8), total});
  }
  return total;
}

// add, sub and the second half of mad, with the carry flag read (addc) or set (.cc) as the instruction asks.
template <typename U>
Reg sum(Lowering& l, Reg a, Reg b) {
  const bool subtracts = l.opcode().starts_with("sub"), reads_carry = l.opcode().ends_with('c');
  const bool sets_carry = l.take("cc");
  if (!reads_carry && !sets_carry) {
    return l.compute(
        subtracts ? lanewise<U, U>([](U x, U y) { return x - y; }) : lanewise<U, U>([](U x, U y) { return x + y; }),
        {a, b});
  }
  const auto apply = [&](auto f) {
    return l.compute(lanewise<U, U, uint32_t>(f), {a, b, reads_carry ? l.carry() : l.constant(0)});
  };
  const Reg result = subtracts ? apply([](U x, U y, uint32_t c) -> U { return x - y - (c & 1); })
                               : apply([](U x, U y, uint32_t c) -> U { return x + y + (c & 1); });
  if (sets_carry) {
    l.copy(l.carry(), subtracts ? apply([](U x, U y, uint32_t c) { return c ? x <= y : x < y; })
                                : apply([](U x, U y, uint32_t c) { return c ? x >= ~y : x > ~y; }));
  }
  return result;
}

template <typename T>
Reg multiply(Lowering& l, Type type) {
  using U = std::make_unsigned_t<T>;
  using Wide = std::conditional_t<sizeof(T) == 8, unsigned __int128, uint64_t>;  // wraps to the signed product too
  const Reg a = l.read_extended(1, type), b = l.read_extended(2, type);
  const auto product = [&](auto f) { return l.compute(lanewise<T, T>(f), {a, b}); };
  const bool wide = l.take("wide");
  if (wide && type.is_wide()) l.unknown();
  Reg result;
  if (wide && type.bytes == 4) {
    result = product([](T x, T y) -> uint64_t { return Wide(x) * Wide(y); });
  } else if (wide || l.take("lo")) {
    result = product([](T x, T y) { return U(x) * U(y); });
  } else if (!l.take("hi")) {
    l.unknown();
  } else if (type.bytes == 2) {
    result = product([](T x, T y) { return U(x) * U(y) >> 16; });
  } else {
    result = product([](T x, T y) -> U { return Wide(x) * Wide(y) >> kBits<T>; });
  }
  if (l.opcode() == "mul") return result;
  if (type.bytes << wide == 8) return sum<uint64_t>(l, result, l.read(3, kU64));
  return sum<uint32_t>(l, result, l.read(3, kU32));
}

template <typename T>
Reg compare(Lowering& l, Reg a, Reg b) {
  const auto test = [&](auto f, Reg x, Reg y) { return l.compute(lanewise<T, T>(f), {x, y}); };
  const auto less = [](T x, T y) { return x < y; };
  const auto at_most = [](T x, T y) { return x <= y; };
  if (l.take("eq")) return test([](T x, T y) { return x == y; }, a, b);
  if (l.take("ne")) return test([](T x, T y) { return x != y; }, a, b);
  if (l.take("lt") || l.take("lo")) return test(less, a, b);
  if (l.take("gt") || l.take("hi")) return test(less, b, a);
  if (l.take("le") || l.take("ls")) return test(at_most, a, b);
  if (l.take("ge") || l.take("hs")) return test(at_most, b, a);
  l.unknown();
}

template <typename T>
Reg evaluate(Lowering& l, Type type) {
  using U = std::make_unsigned_t<T>;
  const std::string_view op = l.opcode();
  const auto binary = [&](auto f) {
    return l.compute(lanewise<T, T>(f), {l.read_extended(1, type), l.read_extended(2, type)});
  };
  if (op == "add" || op == "addc" || op == "sub" || op == "subc") return sum<U>(l, l.read(1, type), l.read(2, type));
  if (op == "mul" || op == "mad" || op == "madc") return multiply<T>(l, type);
  if (op == "dp2a" || op == "dp4a") return dot_product(l, type);
  if (op == "setp") return compare<T>(l, l.read_extended(1, type), l.read_extended(2, type));
  if (op == "div") return binary([](T a, T b) { return divide(a, b); });
  if (op == "rem") return binary([](T a, T b) { return remainder(a, b); });
  if (op == "min") return binary([](T a, T b) { return a < b ? a : b; });
  if (op == "max") return binary([](T a, T b) { return a > b ? a : b; });
  if (op == "abs") return l.compute(lanewise<T>([](T a) { return a > 0 ? U(a) : -U(a); }), {l.read_extended(1, type)});
  if (op == "shr") {
    return l.compute(lanewise<T, uint32_t>([](T a, uint32_t count) { return shift_right(a, count); }),
                     {l.read_extended(1, type), l.read(2, kU32)});
  }
  if (op == "bfe") {
    return l.compute(lanewise<T, uint32_t, uint32_t>([](auto... in) { return extract_field(in...); }),
                     {l.read(1, type), l.read(2, kU32), l.read(3, kU32)});
  }
  return sign_blind<U>(l, type);
}

}  // namespace

void lower_integer(Lowering& l, Type type) {
  if (!type.is_integer() && type != kPredicate) l.unknown();
  const Reg result = type.kind == Type::Signed ? (type.is_wide() ? evaluate<int64_t> : evaluate<int32_t>)(l, type)
                                               : (type.is_wide() ? evaluate<uint64_t> : evaluate<uint32_t>)(l, type);
  if (l.opcode() == "setp") return write_comparison(l, result);
  l.write(result, type);
}

void write_comparison(Lowering& l, Reg result) {
  using W = uint32_t;
  const LaneFunction joins[] = {lanewise<W, W>([](W a, W b) { return a & b; }),
                                lanewise<W, W>([](W a, W b) { return a | b; }),
                                lanewise<W, W>([](W a, W b) { return a ^ b; })};
  if (const int join = l.take_one_of({"and", "or", "xor"}); join >= 0) {
    result = l.compute(joins[join], {result, l.read(3, kPredicate)});
  }
  l.write(result, kPredicate);
}

}  // namespace gpusim::ptx
