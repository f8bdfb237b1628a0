#include "parallel/blocks.h"

#include <algorithm>
#include <map>

namespace preheat::parallel {
namespace {

struct Block {
  Propagation::Trial nodes;
  int layers = 0;
  int64_t weight_bytes = 0;
  int64_t traffic = 0;  // the bytes of what is gathered, and twice those of what is reduced

  bool is_better_than(const Block& other) const {
    return __int128_t{weight_bytes} * other.traffic > __int128_t{other.weight_bytes} * traffic;
  }
};

// Behind any broadcast over the batch.
int64_t weight_bytes_of(const Propagation& propagation, const Node& layer) {
  const Graph& graph = propagation.graph();
  const Node& weights = graph[layer.operands[propagation.roles()[layer.operands[1]] == Role::constant ? 1 : 0]];
  const Node& source = weights.op == Op::view ? graph[weights.operands[0]] : weights;
  return std::min(most_bytes(weights.dtype, weights.shape), most_bytes(source.dtype, source.shape));
}

Block weigh(const Propagation& propagation, Propagation::Trial nodes, int ranks, const std::set<NodeId>& outputs) {
  const Graph& graph = propagation.graph();
  const std::map<NodeId, Share> work(nodes.begin(), nodes.end());
  const auto reads_in_place = [&](NodeId user, NodeId id) {
    if (!work.contains(user)) return false;
    const size_t operand = std::ranges::find(graph[user].operands, id) - graph[user].operands.begin();
    return operand_shares(graph, graph[user], work.at(user), ranks)->at(operand) == work.at(id);
  };
  Block block = {.nodes = std::move(nodes)};
  for (const auto& [id, share] : block.nodes) {
    const Node& node = graph[id];
    if (is_layer(propagation, id)) {
      ++block.layers;
      block.weight_bytes += weight_bytes_of(propagation, node);
    }
    const auto stays = [&, id = id](NodeId user) { return reads_in_place(user, id); };
    if (is_summed(node, share)) {
      block.traffic += 2 * most_bytes(node.dtype, node.shape);
    } else if (outputs.contains(id) || !std::ranges::all_of(propagation.users_of(id), stays)) {
      block.traffic += most_bytes(node.dtype, node.shape);
    }
  }
  return block;
}

}  // namespace

bool is_layer(const Propagation& propagation, NodeId id) {
  const Node& node = propagation.graph()[id];
  const auto is_constant = [&](NodeId operand) { return propagation.roles()[operand] == Role::constant; };
  return is_contraction(node.op) && propagation.roles()[id] == Role::computed &&
         std::ranges::any_of(node.operands, is_constant);
}

int split_blocks(Propagation& propagation, int mesh_axis) {
  const Graph& graph = propagation.graph();
  std::set<NodeId> outputs;
  for (const Port& output : graph.outputs) outputs.insert(output.node);
  std::vector<Block> blocks;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_layer(propagation, id)) continue;
    Block block = weigh(propagation, propagation.try_summed(id, mesh_axis), graph.mesh.axes[mesh_axis].size, outputs);
    if (block.layers > 1) blocks.push_back(std::move(block));
  }
  std::ranges::stable_sort(blocks, &Block::is_better_than);

  int count = 0;
  for (const Block& block : blocks) {
    const auto is_taken = [&](const auto& node) { return propagation.is_decided(node.first, mesh_axis); };
    if (std::ranges::any_of(block.nodes, is_taken)) continue;
    for (const auto& [id, work] : block.nodes) propagation.decide(id, mesh_axis, work);
    ++count;
  }
  propagation.spread(mesh_axis);
  return count;
}

}  // namespace preheat::parallel
