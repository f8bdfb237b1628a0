#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "ir/array.h"

namespace preheat {

// Node (graph.h) says which fields each primitive uses.
enum class Op {
  input,
  weight,  // opaque: no pass reads its values
  table,   // known values, which passes may read; they reach kernels as data, never as code
  splat,
  iota,
  view,
  concat,
  gather,
  reduce,
  matmul,
  conv,

  // These say what is stored where and when, so no pass rewrites them and they keep their order.
  copy,      // its operand, in a buffer of its own
  variable,  // a buffer whose elements are unspecified until they are updated
  update,    // its first operand, with the second written into it
  alias,     // its first operand's elements in row-major order, as the second, if there is one, leaves them
  custom,    // a user's kernel, which writes its last operands; it has no value of its own
  measure,   // a copy of an i64 of rank 0, which the host reads and gives to a dim
  loop,      // the nodes from here to the matching repeat run once for each trip
  repeat,

  // Collectives, over a group of n ranks. They are pinned too, and ranks meet in them in the order of their nodes.
  all_reduce,
  all_gather,      // [...] to [n, ...]
  reduce_scatter,  // [n, ...] to [...]: the member at position i gets the reduction of everyone's part i
  all_to_all,      // [n, ...]: part j of member i's result is part i of member j's operand
  broadcast,       // the root's operand; it has none in a stage that the root is not in
  send,            // it has its operand's dtype and shape, and no value
  recv,

  // Line primitives: each line of the result, along one axis, comes from that line of each operand.
  scan,     // running totals, each element included in its own
  sort,     // the positions of the elements in order; equal ones keep theirs, and NaN is the greatest
  scatter,  // the data, with each update in turn applied at its position; one outside the line is dropped
  // Which boxes are kept: each candidate in turn, unless it overlaps a kept one too much or enough are kept.
  suppress,

  // Scalar primitives: every operand has the result's shape.
  cast,     // float to integer truncates and saturates, NaN giving 0; integer to integer wraps; to bool is x != 0
  bitcast,  // between dtypes of one width, bool aside
  neg,
  abs,
  exp,
  log,
  sqrt,
  erf,
  tanh,
  sin,
  cos,
  floor,
  ceil,
  round,  // ties to even
  add,    // integers wrap
  sub,
  mul,
  div,  // integers truncate, and x/0 is 0
  rem,  // has the sign of the dividend; for integers x%0 is 0
  pow,  // floats only
  min,  // NaN wins
  max,
  bit_and,  // integers and bool
  bit_or,
  bit_xor,
  equal,
  less,
  less_equal,
  select,  // condition, then, else
};

enum class Accepts { any, numbers, floats, bits };

struct OpTraits {
  std::string_view name;
  int arity = 0;  // -1: any number
  Accepts accepts = Accepts::any;
  bool commutative = false;
  bool gives_bool = false;
};

const OpTraits& traits_of(Op op);
std::optional<Op> op_from_name(std::string_view name);
inline bool is_scalar_op(Op op) { return op >= Op::cast; }
inline bool is_contraction(Op op) { return op == Op::matmul || op == Op::conv; }
inline bool is_collective(Op op) { return op >= Op::all_reduce && op <= Op::recv; }
inline bool is_pinned(Op op) { return op == Op::input || (op >= Op::copy && op <= Op::recv); }
// The host gives a dim its value here.
inline bool is_host_step(Op op) { return op >= Op::measure && op <= Op::repeat; }
// It runs whether or not a later node uses it. So does a collective that another stage takes part in.
inline bool has_effect(Op op) { return op == Op::update || is_host_step(op) || op == Op::send || op == Op::recv; }
inline bool is_line_op(Op op) { return op >= Op::scan && op <= Op::suppress; }

// What a scalar primitive means. `operand` is the dtype of the last operand.
Scalar apply(Op op, DType operand, DType result, std::span<const Scalar> operands);
// The value that a reduction by `combine` starts from.
Scalar identity_of(Op combine, DType dtype);

}  // namespace preheat
