#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace preheat {

struct Loop {
  int var = 0;
  Expr extent = 1;

  Expr index() const { return Expr::var(var, extent); }
};

Expr iterations(std::span<const Loop> loops);

// An element of a parameter. It is touched only where every guard is >= 0; elsewhere a load gives 0.
struct Access {
  int parameter = 0;
  Expr offset;
  std::vector<Expr> guards;
};

// One scalar value of a kernel, named by its position. Values of 16-bit floats are held as f32.
struct Step {
  enum class Kind {
    constant,   // `value`
    index,      // access.offset, as an i64
    condition,  // whether all of access.guards hold
    load,       // args[0], if there is one, is added to the offset
    compute,    // `op` of `args`
    product,    // the contraction's sum for this row and column
    reduce,     // args[0] combined by `op` over the sweep; for use after the sweep
    store,      // args[0]
  };
  Kind kind = Kind::constant;
  DType dtype = DType::f32;
  Op op = Op::add;
  std::vector<int> args;
  Scalar value;
  Access access;
};

// Steps that run for each point of `loops`. Later sweeps see a sweep's reductions and, if it has no loops, all its
// steps.
struct Sweep {
  std::vector<Loop> loops;
  std::vector<int> steps;
};

// The rows of a 3x3 convolution with no stride and no dilation: its result's pixels, in row-major order.
struct Pixels {
  Expr images;
  Expr height;
  Expr width;
};

// product[batch, row, column] = the sum over tap and depth of lhs[batch, row, tap, depth] * rhs[batch, tap, depth,
// column]. The left offset is linear in depth, and its guards do not depend on depth. The right has no guards.
struct Contraction {
  Op op = Op::matmul;
  Loop batch;
  Loop row;
  Loop column;
  Loop tap;
  Loop depth;
  Access lhs;
  Access rhs;
  std::optional<Pixels> pixels;
};

// A contraction whose left operand is never stored: it is the softmax, along the contraction's depth, of these scores.
// They share its batch and row loops, and their column loop is its depth loop.
struct Attention {
  Contraction scores;
  Sweep sweep;  // from their product to `value`
  int value = 0;
  bool clears_nan = false;  // a row of weights that is NaN becomes 0
};

// A right operand that stays quantised: its element is (level - zero) * scale. The contraction's right access is of the
// byte that holds the level, and a byte's lowest bits come first along the depth.
struct Levels {
  int bits = 8;
  int64_t block = 1;  // the depth over which a column keeps its scale and its zero
  Access scale;
  std::optional<Access> zero;
  double fixed_zero = 0;  // without that
};

// A line primitive: each point of the kernel's parallel loops is one line.
struct Line {
  Op op = Op::scan;
  Op combine = Op::add;
  Loop along;
  // sort: how many positions are wanted. scatter: how many updates a line has.
  Expr count;
  // The result's, then each operand's, in terms of `along`. Scatter's updates and positions go by the next variable.
  std::vector<Access> accesses;
};

struct Parameter {
  NodeId node = 0;
  DType dtype = DType::f32;
  std::string layout;
  bool constant = false;
  bool written = false;
  bool updated = false;  // written, and what the kernel does not write stays as it was
  // How a constant is rearranged when it is written: a view of its elements in row-major order.
  std::optional<Node> packing;
  Bytes (*transform)(const Array& packed) = nullptr;  // after that; it keeps the size
};

// What one launch computes, with no word of threads: for each point of `parallel`, the sweeps in order. Unless it is
// custom or an optimizer's, the first parameter is the only one that is written. An update may read the element that
// it replaces.
struct Kernel {
  NodeId root = 0;
  std::vector<Parameter> parameters;
  std::vector<Loop> parallel;  // outermost first; for a contraction: batch, row, column
  std::vector<Step> steps;
  std::vector<Sweep> sweeps;
  std::optional<Contraction> contraction;  // its epilogue is the one sweep
  std::optional<Attention> attention;      // then the contraction's left access means nothing
  std::optional<Levels> levels;
  std::optional<Line> line;                  // it has no steps
  std::shared_ptr<const CustomCall> custom;  // it has no steps
  std::vector<int> origins;
};

void for_each_expr(Kernel& kernel, const std::function<void(Expr&)>& visit);
// Every offset, guard and extent.
std::vector<Expr> exprs_of(const Kernel& kernel);
// The dims that the kernel needs, by rising number.
std::vector<Expr> dims_of(const Kernel& kernel);

bool has_loops_in_sweeps(const Kernel& kernel);
// Whether neighbours in memory are neighbours in the sweeps' innermost loops (softmax) rather than in the innermost
// parallel loop (pooling). Vector lanes and a warp's threads should be those neighbours.
bool is_contiguous_in_sweeps(const Kernel& kernel);
// Arithmetic steps, or for a contraction multiplications and additions, for one point of `parallel`.
Expr work_per_point(const Kernel& kernel);

// Whether the right operand is constant and free of dims, so that it can be rearranged ahead of time.
bool can_pack_rhs(const Kernel& kernel);
// Stores the right operand as a dense tensor of `shape` and `dtype`. `position` gives batch, tap, depth and column in
// terms of axis_vars(shape); elements past the end of a loop are 0.
void pack_rhs(Kernel& kernel, DType dtype, const Shape& shape, std::span<const Expr, 4> position);

// "map", "row", "update", "custom", "attention", or the name of its contraction or line primitive.
std::string_view family_of(const Kernel& kernel);
// The family and the main primitives, as an identifier: "matmul_add_erf".
std::string describe(const Kernel& kernel);
std::string to_text(const Kernel& kernel);
void verify_kernel(const Kernel& kernel);

}  // namespace preheat
