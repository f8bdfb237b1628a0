#include "parallel/roles.h"

#include <algorithm>

#include "passes/analysis.h"

namespace preheat::parallel {
namespace {

// What is made on demand is made by recursion.
constexpr int kLongestRecipe = 128;

struct Ancestry {
  int length = 0;
  bool has_input = false;
  bool has_data = false;  // a weight, or an input of floats: work on those is what ranks are for
};

}  // namespace

std::vector<Role> find_roles(const Graph& graph) {
  const std::vector<NodeId> loops = find_loops(graph);
  std::vector<Role> roles(graph.size());
  std::vector<Ancestry> ancestries(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    Ancestry& own = ancestries[id];
    own.has_input = node.op == Op::input;
    own.has_data = node.op == Op::weight || (own.has_input && is_float(node.dtype));
    bool is_at_hand = !is_mark(node);
    bool touches_branch = node.condition != 1;
    for (const NodeId operand : node.operands) {
      const Ancestry& other = ancestries[operand];
      own = {std::max(own.length, other.length + 1), own.has_input || other.has_input, own.has_data || other.has_data};
      touches_branch = touches_branch || graph[operand].condition != 1;
      is_at_hand = is_at_hand && is_made_on_demand(roles[operand]);
    }
    // A mask of a float input, as of the targets that are missing, is as cheap as one of integers.
    if (is_at_hand && own.has_input && node.dtype == DType::boolean && is_scalar_op(node.op)) own.has_data = false;
    const bool is_in_loop = loops[id] != -1 && !(node.operands.empty() && is_static(node));
    const bool is_cheap = node.op == Op::input || node.op == Op::view || (!own.has_data && !is_contraction(node.op));
    if (is_in_loop || touches_branch || node.in_place ||
        (is_pinned(node.op) && node.op != Op::input && !is_mark(node))) {
      roles[id] = Role::fixed;
    } else if (!is_at_hand || own.length > kLongestRecipe || (own.has_input && !is_cheap)) {
      roles[id] = Role::computed;
    } else {
      roles[id] = own.has_input ? Role::given : Role::constant;
    }
  }
  return roles;
}

}  // namespace preheat::parallel
