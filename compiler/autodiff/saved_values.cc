#include "autodiff/saved_values.h"

#include <algorithm>
#include <set>

#include "autodiff/softmax.h"
#include "passes/analysis.h"

namespace preheat::autodiff {
namespace {

constexpr int kLongestRecipe = 32;
constexpr int kLongestRepeated = 4;

bool is_quick(Op op) {
  return op == Op::view || op == Op::cast || op == Op::neg || op == Op::add || op == Op::sub || op == Op::mul ||
         op >= Op::min;
}

// For each node, the greatest number among those that read it. A node that has none passes on its readers'.
std::vector<int> find_last_readers(const Graph& graph, std::span<const int> numbers) {
  std::vector<int> last(graph.size(), -1);
  for (NodeId id = graph.size(); id-- > 0;) {
    for (const NodeId operand : graph[id].operands)
      last[operand] = std::max(last[operand], numbers[id] >= 0 ? numbers[id] : last[id]);
  }
  return last;
}

// What the forward pass stores in any case.
std::vector<bool> find_stored(const Graph& graph, std::span<const int> parts) {
  const std::vector<int> last_parts = find_last_readers(graph, parts);
  std::vector<bool> stored(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (match_softmax(graph, id) || (parts[id] >= 0 && last_parts[id] > parts[id])) stored[id] = true;
    if (!is_contraction(node.op) && !is_pinned(node.op) && !(node.op == Op::view && stored[id])) continue;
    for (const NodeId operand : node.operands) stored[operand] = true;
  }
  return stored;
}

}  // namespace

SavedValues::SavedValues(Builder& builder, std::span<const int> parts, std::span<const int> segments)
    : builder_(builder), graph_(builder.graph()), ways_(graph_.size()) {
  choose_cheap(parts);
  choose_segments(segments);
  const std::vector<NodeId> loops = find_loops(graph_);
  ConstantAnalysis constants(graph_);
  for (NodeId id = 0; id < graph_.size(); ++id) {
    const Node& node = graph_[id];
    const auto is_again = [&](NodeId operand) { return ways_[operand] != Way::kept; };
    const bool stays = is_pinned(node.op) || node.in_place || loops[id] != -1 || constants.is_constant(id) ||
                       node.operands.empty() || std::ranges::any_of(node.operands, [&](NodeId operand) {
                         return graph_[graph_.home_of(operand)].op == Op::variable;
                       });
    if (stays || (node.op == Op::view && !is_again(node.operands[0]))) {
      ways_[id] = Way::kept;
    } else if (node.op == Op::view) {
      ways_[id] = ways_[node.operands[0]];
    }
  }
}

void SavedValues::choose_cheap(std::span<const int> parts) {
  struct Recipe {
    std::set<NodeId> sources;  // the kept values that it reads
    int length = 0;
    bool is_quick = true;
  };
  const std::vector<bool> stored = find_stored(graph_, parts);
  std::vector<Recipe> recipes(graph_.size());
  for (NodeId id = 0; id < graph_.size(); ++id) {
    const Node& node = graph_[id];
    Recipe own = {.is_quick = is_quick(node.op)};
    for (const NodeId operand : node.operands) {
      own.sources.insert(recipes[operand].sources.begin(), recipes[operand].sources.end());
      own.length = std::max(own.length, recipes[operand].length);
      own.is_quick = own.is_quick && recipes[operand].is_quick;
    }
    own.length += node.op == Op::view ? 0 : 1;
    const int64_t elements = most_elements(node.shape);
    int large = 0;
    for (const NodeId source : own.sources) {
      const bool is_large = most_elements(graph_[source].shape) >= elements;
      large += is_large ? (graph_[source].op == Op::reduce ? 2 : 1) : 0;
    }
    const bool is_cheap = is_scalar_op(node.op) && !stored[id] && elements > 1 && large <= 1;
    if (node.op == Op::view || (is_cheap && own.length <= kLongestRecipe)) {
      ways_[id] = own.is_quick && own.length <= kLongestRepeated ? Way::each_time : Way::once;
      recipes[id] = std::move(own);
    } else if (node.op != Op::splat && node.op != Op::iota) {
      recipes[id].sources = {id};
    }
  }
}

void SavedValues::choose_segments(std::span<const int> segments) {
  const std::vector<int> last_readers = find_last_readers(graph_, segments);
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (segments[id] >= 0) ways_[id] = last_readers[id] > segments[id] ? Way::kept : Way::once;
  }
}

NodeId SavedValues::add_again(NodeId id, std::vector<NodeId> operands) {
  Node node = graph_[id];
  node.operands = std::move(operands);
  node.tag = ++tag_;
  return builder_.graph().add(std::move(node));
}

NodeId SavedValues::recall(NodeId id) {
  std::set<NodeId> lacking;
  for (std::vector<NodeId> pending = {id}; !pending.empty();) {
    const NodeId next = pending.back();
    pending.pop_back();
    if (ways_[next] == Way::kept || made_.contains(next) || !lacking.insert(next).second) continue;
    pending.insert(pending.end(), graph_[next].operands.begin(), graph_[next].operands.end());
  }
  const auto latest = [&](NodeId value) { return ways_[value] == Way::kept ? value : made_.at(value); };
  for (const NodeId next : lacking) {
    std::vector<NodeId> operands = graph_[next].operands;
    std::ranges::transform(operands, operands.begin(), latest);
    made_[next] = add_again(next, std::move(operands));
  }
  const NodeId result = latest(id);
  for (const NodeId next : lacking) {
    if (ways_[next] == Way::each_time) made_.erase(next);
  }
  return result;
}

}  // namespace preheat::autodiff
