#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/expr.h"
#include "base/mesh.h"
#include "ir/op.h"

namespace preheat {

using NodeId = int;
using Shape = std::vector<Expr>;

// How one spatial axis of a convolution reads: position = output*stride + tap*dilation - pad. Outside the input is 0.
struct Window {
  int64_t stride = 1;
  int64_t dilation = 1;
  Expr pad;

  bool operator==(const Window&) const = default;
};

// One use of a custom operator. Its kernels take a pointer for each of the node's operands, and then its sizes.
struct CustomCall {
  struct Code {
    std::string source;  // a whole translation unit; empty where the operator has no form for the device
    Expr tasks;          // on CUDA, blocks
    int block_threads = 0;
  };
  std::string name;
  int written = 0;
  std::vector<Expr> sizes;
  Code cpu;
  Code cuda;
};

// The tag of a sum over the batch that a training step takes for each micro-batch alone: BatchNormalization's.
constexpr int64_t kBatchMomentTag = -1;

// One value. In `index` and `guards`, variable i is the position along the node's own axis i.
struct Node {
  Op op = Op::input;
  DType dtype = DType::f32;
  Shape shape;
  // gather: the data, then one integer tensor of the node's shape for each of `axes`.
  // matmul: [batch..., M, K] and [batch..., K, N], with equal batch axes.
  // conv:   [N, C, space...] and [O, C/groups, taps...].
  // scatter: the data, then i64 positions and the updates, which share a shape that differs from its only along the
  // axis.
  // suppress: which are candidates; the f32 top, left, bottom and right; the most intersection over union; the i64 most
  //           to keep. The last two are equal along a line.
  std::vector<NodeId> operands;

  // view, gather: where each axis of the source is read. iota: one expression, the element's value.
  // weight: none, or the node is this view of `data`, over the rank's coordinates.
  // sort: one expression, how many positions of each line are wanted; the rest are 0.
  // update: where the part starts along each axis.
  // loop, repeat: one expression, 1 where a first trip or another one is to be made, and otherwise 0.
  // broadcast, send, recv: one expression of the rank's coordinates, the position in the group of the root or the peer.
  std::vector<Expr> index;
  // view: the source is read where every guard is >= 0; elsewhere the element is `value`.
  std::vector<Expr> guards;
  Scalar value;  // also a splat's
  // reduce: the axes that it removes, rising. concat and the line primitives: the one axis.
  // Host steps: the number of the dim that they set, which only later nodes use. A loop's counts its trips from 0, and
  //             serves up to its repeat, as do the dims set in between. A repeat's is how many trips were made.
  // gather: the source axes whose position comes from an operand, not from `index`. A negative position counts from
  //         the end, and one that is still outside the axis is clamped to it.
  // Collectives: the mesh axes of the group, rising.
  std::vector<int> axes;
  // reduce, scan, all_reduce, reduce_scatter: add, mul, min or max. scatter: those, or select to replace.
  // sort: min or max, whichever comes first.
  Op combine = Op::add;
  std::vector<Window> windows;        // conv
  int64_t groups = 1;                 // conv
  std::shared_ptr<const Array> data;  // weight, table
  std::shared_ptr<const CustomCall> custom;
  // Nodes that differ in it are never merged, and so a value can be computed twice. Collectives that meet must have
  // equal tags, and those that differ in it never share a bucket.
  int64_t tag = 0;
  // A place in Graph::trained. variable: it is that tensor. Until the step is complete, a weight stands for that
  // variable, and a copy is one term of its gradient, which is a partial sum over the mesh axes in `axes`.
  int trained = -1;

  // update, alias and some scatters: it lies in its first operand's buffer. Whoever reads that operand later, as the
  // next trip of a loop does, sees the change.
  bool in_place = false;

  // 1, or for a node in a branch an expression of the dims that is 0 where the branch is not taken. The node is then
  // not computed and its requirements need not hold, so what lies outside reads it through a view with a guard.
  Expr condition = 1;

  std::vector<int> origins;  // indices into Graph::origins, rising

  int rank() const { return static_cast<int>(shape.size()); }
};

struct Dim {
  std::string name;
  Interval range;
  // Unless one of these says otherwise, it is the whole size of some input axis.
  bool is_set_by_step = false;
  int mesh_axis = -1;  // it is the rank's coordinate on that axis
  // The caller's size, which `range` bounds, is this many times the dim, so that parts of its axis are polynomials too.
  int64_t unit = 1;
};

// A requirement on the dims that could not be proved: calls are refused unless value >= 0.
struct Check {
  Expr value;
  std::string message;
};

struct Port {
  std::string name;
  NodeId node = 0;
  int trained = -1;  // until a training step is complete, an output may be the next value of that tensor
};

// An output that stays on the device, to be an input of the next run.
struct State {
  int input = 0;
  int output = 0;
  // Set by keep_states(), after which both ports lie in one buffer, which has room for either shape.
  Shape before;
  Shape after;
  bool is_copied = false;  // at the end of a run; otherwise only what changes is written
};

// A tensor that lasts from one training step to the next. program.proto describes its fields.
struct Trained {
  enum class Role { weight, statistic, optimizer, step };
  struct Split {
    int mesh_axis = 0;
    int axis = 0;
    int64_t run = 1;

    bool operator==(const Split&) const = default;
  };
  std::string name;
  Role role = Role::weight;
  DType dtype = DType::f32;
  std::vector<int64_t> shape;
  std::shared_ptr<const Array> initial;  // the whole, in the model's dtype; none for zeros
  std::vector<Split> splits;
  std::vector<int> stages;
};

// Nodes are in topological order, and a node's id is its position. Nothing broadcasts implicitly.
struct Graph {
  std::vector<Dim> dims;  // those that host steps set come last, in the order of their nodes
  std::vector<Check> checks;
  std::vector<Node> nodes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<State> states;
  std::vector<std::string> origins;  // names of ONNX nodes
  Mesh mesh;
  std::vector<Trained> trained;  // of all the stages

  const Node& operator[](NodeId id) const { return nodes[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes.size()); }
  NodeId add(Node node);
  // The start of a rewrite. Its ports still name this graph's nodes.
  Graph without_nodes() const { return {dims, checks, {}, inputs, outputs, states, origins, mesh, trained}; }
  // The node in whose buffer this one lies.
  NodeId home_of(NodeId id) const;
  bool is_state(NodeId id) const;
  // Whether it runs even where no later node uses it.
  bool must_run(NodeId id) const;
  // Dims print under their names. It lasts as long as the graph.
  ExprStyle style() const;
};

// Keeps the inputs, the outputs, the nodes that have an effect, and what those need.
Graph remove_dead_code(const Graph& graph);

// Refuses a rank above kMostAxes.
void limit_rank(size_t rank, std::string_view subject = "a tensor");

// One variable for each axis, numbered from `first_id`.
std::vector<Expr> axis_vars(const Shape& shape, int first_id = 0);
// A position in row-major order, from and to an index.
Expr flatten_index(std::span<const Expr> index, const Shape& shape);
std::vector<Expr> split_index(const Expr& position, const Shape& shape);
std::vector<Expr> substitute_all(std::span<const Expr> exprs, std::span<const Expr> values);

std::string to_string(const Shape& shape, const ExprStyle& style = {});

}  // namespace preheat
