#include "kernel/levels.h"

#include <algorithm>
#include <set>

#include "passes/analysis.h"

namespace preheat {
namespace {

constexpr int kFirstLevelVar = 500;  // past a kernel's own
constexpr int kLongestRecipe = 32;
// A smaller matrix is in the cache whatever its form.
constexpr int64_t kFewestWeights = 4096;

bool is_byte(DType dtype) { return dtype == DType::u8 || dtype == DType::i8; }
bool is_wide(DType dtype) { return dtype == DType::f32 || dtype == DType::i32; }

// One element of a node, in terms of a contraction's loops.
struct Element {
  NodeId id = 0;
  std::vector<Expr> index;
};

class LevelMatcher {
 public:
  LevelMatcher(const Graph& graph, Kernel& kernel) : graph_(graph), kernel_(kernel), product_(*kernel.contraction) {}

  // Changes the kernel only if the whole pattern holds.
  bool rewrite_kernel() {
    const NodeId weights = kernel_.parameters[product_.rhs.parameter].node;
    Element scaled = through_views({weights, split_index(product_.rhs.offset, graph_[weights].shape)});
    if (is(scaled, Op::cast) && is_half(graph_[scaled.id].dtype)) scaled = through_views(operand(scaled, 0));
    if (!is(scaled, Op::mul) || graph_[scaled.id].dtype != DType::f32) return false;
    const Element scale = source(operand(scaled, 1));
    Element level = source(operand(scaled, 0));
    std::optional<Element> zero;
    if (is(level, Op::sub) && is_wide(graph_[level.id].dtype)) {
      zero = source(operand(level, 1));
      level = source(operand(level, 0));
    }

    Levels levels;
    const std::optional<Element> byte = byte_of(level, levels.bits);
    if (zero && is(*zero, Op::splat)) {
      const Node& splat = graph_[zero->id];
      levels.fixed_zero = is_float(splat.dtype) ? splat.value.real() : static_cast<double>(splat.value.integer());
      zero.reset();
    }
    levels.block = block_of(scale);
    const auto fits = [&](const Element& one) { return is_recipe(one.id) && is_alike_over(offset(one), levels.block); };
    const bool has_whole_words = levels.block % (32 / levels.bits) == 0;
    if (!byte || !has_whole_words || !fits(scale) || (zero && !fits(*zero))) return false;

    kernel_.parameters[product_.rhs.parameter] = constant(*byte);
    product_.rhs.offset = offset(*byte);
    levels.scale = add_access(scale);
    if (zero) levels.zero = add_access(*zero);
    kernel_.levels = std::move(levels);
    return true;
  }

 private:
  bool is(const Element& x, Op op) const { return graph_[x.id].op == op; }
  Element operand(const Element& x, int i) const { return {graph_[x.id].operands[i], x.index}; }
  Expr offset(const Element& x) const { return flatten_index(x.index, graph_[x.id].shape); }

  Element through_views(Element x) const {
    while (is(x, Op::view) && graph_[x.id].guards.empty() && can_compose(graph_[x.id], x.index))
      x = {graph_[x.id].operands[0], substitute_all(graph_[x.id].index, x.index)};
    return x;
  }

  // Also behind casts that change no value. An i32 is a difference of bytes here, or the pattern fails further on.
  Element source(Element x) const {
    for (x = through_views(std::move(x)); is(x, Op::cast); x = through_views(operand(x, 0))) {
      const DType from = graph_[graph_[x.id].operands[0]].dtype;
      const DType to = graph_[x.id].dtype;
      if (!(is_byte(from) ? is_wide(to) : to == DType::f32 && (is_half(from) || from == DType::i32))) break;
    }
    return x;
  }

  // Whether it can be worked out when the weights are written.
  bool is_recipe(NodeId id) const {
    std::vector<NodeId> nodes = {id};
    for (size_t i = 0; i < nodes.size(); ++i) {
      const Node& node = graph_[nodes[i]];
      if (nodes.size() > kLongestRecipe || is_pinned(node.op) || is_contraction(node.op) || !is_static(node))
        return false;
      nodes.insert(nodes.end(), node.operands.begin(), node.operands.end());
    }
    return true;
  }

  // `e` with the depth as length*i + j, where j is the variable kFirstLevelVar + 1.
  Expr with_depth_split(const Expr& e, int64_t length) const {
    const Expr depth = Expr::var(kFirstLevelVar, ceil_div(product_.depth.extent, length)) * length +
                       Expr::var(kFirstLevelVar + 1, length);
    return rewrite(e,
                   [&](const Atom& var) { return var.id == product_.depth.var ? std::optional(depth) : std::nullopt; });
  }

  bool is_alike_over(const Expr& e, int64_t length) const {
    return !uses_var(with_depth_split(e, length), kFirstLevelVar + 1);
  }

  int64_t block_of(const Element& scale) const {
    const Expr position = offset(scale);
    for (const Term& term : position.terms()) {
      const Atom& atom = *term.factors.back();
      if (atom.kind == Atom::Kind::floor_div && uses_var(atom.a, product_.depth.var)) return atom.b.constant_term();
    }
    return (ceil_div(product_.depth.extent, 32) * 32).constant_term();
  }

  // A level is a byte, or a field of one, which the importer writes as byte * lifts[field] / lifts[0].
  std::optional<Element> byte_of(const Element& level, int& bits) const {
    if (!is_byte(graph_[level.id].dtype)) return std::nullopt;
    if (!is(level, Op::div)) return is(level, Op::weight) ? std::optional(level) : std::nullopt;
    const Element lifted = through_views(operand(level, 0));
    const Element divisor = through_views(operand(level, 1));
    if (graph_[level.id].dtype != DType::u8 || !is(lifted, Op::mul) || !is(divisor, Op::splat)) return std::nullopt;
    const Element byte = through_views(operand(lifted, 0));
    const Element lift = through_views(operand(lifted, 1));
    if (!is(byte, Op::weight) || !is(lift, Op::table)) return std::nullopt;
    const Array& lifts = *graph_[lift.id].data;
    const int64_t fields = lifts.size();
    if ((fields != 2 && fields != 4) || graph_[divisor.id].value != lifts.at(0)) return std::nullopt;
    bits = static_cast<int>(8 / fields);
    for (int64_t field = 0; field < fields; ++field) {
      if (lifts.at(field).integer() != 1 << (8 - bits * (field + 1))) return std::nullopt;
    }
    const bool is_in_order = with_depth_split(offset(lift), fields) == Expr::var(kFirstLevelVar + 1, fields);
    return is_in_order && is_alike_over(offset(byte), fields) ? std::optional(byte) : std::nullopt;
  }

  Parameter constant(const Element& x) const { return {.node = x.id, .dtype = graph_[x.id].dtype, .constant = true}; }

  Access add_access(const Element& x) {
    kernel_.parameters.push_back(constant(x));
    return {.parameter = static_cast<int>(kernel_.parameters.size()) - 1, .offset = offset(x)};
  }

  const Graph& graph_;
  Kernel& kernel_;
  Contraction& product_;
};

bool is_candidate(const Kernel& kernel, const Placements& placements) {
  if (!kernel.contraction || kernel.attention || kernel.contraction->op != Op::matmul) return false;
  const Contraction& product = *kernel.contraction;
  const Parameter& weights = kernel.parameters[product.rhs.parameter];
  return product.batch.extent == 1 && !uses_any_dim(product.rhs.offset) && product.depth.extent.is_constant() &&
         (product.depth.extent * product.column.extent).as_constant().value_or(0) > kFewestWeights &&
         std::ranges::is_sorted(placements[weights.node].order);
}

}  // namespace

void keep_weights_quantised(const Graph& graph, const Placements& placements, std::vector<Kernel>& kernels) {
  std::set<NodeId> replaced;
  for (Kernel& kernel : kernels) {
    if (!is_candidate(kernel, placements)) continue;
    const NodeId weights = kernel.parameters[kernel.contraction->rhs.parameter].node;
    if (is_static(graph[weights]) && LevelMatcher(graph, kernel).rewrite_kernel()) replaced.insert(weights);
  }
  // The kernels that made those weights go, unless something else reads them.
  std::set<NodeId> read;
  for (const Port& output : graph.outputs) read.insert(output.node);
  std::set<NodeId> dropped;
  for (auto kernel = kernels.rbegin(); kernel != kernels.rend() && !replaced.empty(); ++kernel) {
    const bool is_dropped = replaced.contains(kernel->root) && !read.contains(kernel->root);
    if (is_dropped) dropped.insert(kernel->root);
    for (const Parameter& parameter : kernel->parameters) {
      if (!parameter.constant) (is_dropped ? replaced : read).insert(parameter.node);
    }
  }
  std::erase_if(kernels, [&](const Kernel& kernel) { return dropped.contains(kernel.root); });
}

}  // namespace preheat
