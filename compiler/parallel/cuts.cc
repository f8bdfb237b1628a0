#include "parallel/cuts.h"

#include <algorithm>

#include "base/error.h"
#include "parallel/rules.h"
#include "passes/analysis.h"

namespace preheat::parallel {
namespace {

// In arithmetic operations: an element that is not a product's, a byte of weights, and a byte between ranks.
constexpr int64_t kElementCost = 4;
constexpr int64_t kWeightByteCost = 2;
constexpr int64_t kTransferByteCost = 16;
// Of one node, so that a million of them add up within 63 bits.
constexpr int64_t kMostCost = int64_t{1} << 42;
// The search is quadratic in the places that it tries.
constexpr size_t kFewestPlacesTried = 512;
constexpr size_t kPlacesTriedPerPart = 4;

// Where a cut could be.
struct Place {
  NodeId next = 0;       // the first node after it
  int64_t work = 0;      // before it
  int64_t transfer = 0;  // the cost of what crosses it
};

// The last node that does not float and needs each node, or -1.
std::vector<NodeId> find_last_needs(const Graph& graph, const std::vector<bool>& floats) {
  std::vector<NodeId> last(graph.size(), -1);
  for (NodeId id = graph.size(); id-- > 0;) {
    for (const NodeId operand : graph[id].operands) last[operand] = std::max(last[operand], floats[id] ? last[id] : id);
  }
  return last;
}

// With the start and the end of the graph.
std::vector<Place> find_places(const Graph& graph, const std::vector<bool>& floats) {
  const std::vector<NodeId> last_needs = find_last_needs(graph, floats);
  const std::vector<bool> unsendable = find_unsendable(graph);
  const std::vector<int> uses = count_uses(graph);
  std::vector<int64_t> ending_transfers(graph.size());
  std::vector<Place> places;
  Place place;
  NodeId closed_until = -1;
  NodeId previous = -1;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (floats[id]) continue;
    place.next = id;
    // A collective stays with what feeds it.
    if (places.empty() || (id > closed_until && !is_collective(graph[id].op))) {
      // So, if it can, does a node that would fuse with it.
      const bool fuses =
          is_scalar_op(graph[id].op) && std::ranges::count(graph[id].operands, previous) > 0 && uses[previous] == 1;
      places.push_back({id, place.work, fuses ? place.transfer + place.transfer / 2 : place.transfer});
    }
    previous = id;
    place.work += cost_of(graph, graph[id]);
    place.transfer -= ending_transfers[id];
    if (last_needs[id] < 0) continue;
    const int64_t transfer = std::min(most_bytes(graph[id].dtype, graph[id].shape) * kTransferByteCost, kMostCost);
    place.transfer += transfer;
    ending_transfers[last_needs[id]] += transfer;
    if (unsendable[id]) closed_until = std::max(closed_until, last_needs[id]);
  }
  place.next = graph.size();
  places.push_back(place);
  return places;
}

// Keeps the ends, and the narrowest of each few places.
std::vector<Place> thin_out(const std::vector<Place>& places, size_t most) {
  const size_t step = (places.size() + most - 1) / most;
  std::vector<Place> kept = {places.front()};
  const std::span inner = std::span(places).subspan(1, places.size() - 2);
  for (size_t first = 0; first < inner.size(); first += step)
    kept.push_back(std::ranges::min(inner.subspan(first, std::min(step, inner.size() - first)), {}, &Place::transfer));
  kept.push_back(places.back());
  return kept;
}

// The first node of each part. The sum of the squares of the parts' costs is least where they are small and even.
std::vector<NodeId> choose_starts(const std::vector<Place>& places, int count) {
  struct Best {
    __uint128_t squares = 0;
    int start = -1;  // of the last part; none where there is no way
  };
  const auto size = static_cast<int>(places.size());
  std::vector best(count + 1, std::vector<Best>(size));
  best[0][0].start = 0;
  for (int parts = 1; parts <= count; ++parts) {
    for (int end = parts; end < size; ++end) {
      for (int start = parts - 1; start < end; ++start) {
        if (best[parts - 1][start].start < 0) continue;
        const auto cost =
            __uint128_t(places[end].work - places[start].work) + places[start].transfer + places[end].transfer;
        const __uint128_t squares = best[parts - 1][start].squares + cost * cost;
        if (best[parts][end].start < 0 || squares < best[parts][end].squares) best[parts][end] = {squares, start};
      }
    }
  }
  std::vector<NodeId> starts(count);
  for (int parts = count, end = size - 1; parts > 0; --parts) {
    end = best[parts][end].start;
    starts[parts - 1] = places[end].next;
  }
  return starts;
}

}  // namespace

std::vector<bool> find_unsendable(const Graph& graph) {
  std::vector<bool> unsendable(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    unsendable[id] = node.condition != 1 || node.op == Op::variable || node.op == Op::custom || node.op == Op::update;
    if (node.in_place) unsendable[node.operands[0]] = true;
  }
  return unsendable;
}

int64_t cost_of(const Graph& graph, const Node& node) {
  const auto limited = [](int64_t count) { return std::min(count, kMostCost); };
  if (is_collective(node.op)) return limited(most_bytes(node.dtype, node.shape) * kTransferByteCost);
  if (!is_contraction(node.op)) {
    const Shape& visited = node.op == Op::reduce ? graph[node.operands[0]].shape : node.shape;
    return limited(limited(most_elements(visited)) * kElementCost);
  }
  Shape terms = work_shape(graph, node);
  const Node& right = graph[node.operands[1]];
  if (node.op == Op::conv) terms.insert(terms.end(), right.shape.begin() + 2, right.shape.end());
  const Node& source = right.op == Op::view ? graph[right.operands[0]] : right;
  const int64_t weights = std::min(most_bytes(right.dtype, right.shape), most_bytes(source.dtype, source.shape));
  return limited(2 * limited(most_elements(terms)) + weights * kWeightByteCost);
}

int most_parts(const Graph& graph, const std::vector<bool>& floats) {
  return std::max(static_cast<int>(find_places(graph, floats).size()) - 1, 1);
}

Parts cut_by_cost(const Graph& graph, const std::vector<bool>& floats, int count) {
  std::vector<NodeId> starts = {0};
  if (count > 1) {
    const std::vector<Place> places = find_places(graph, floats);
    if (std::ssize(places) <= count) {
      fail(ErrorKind::invalid,
           "the pipeline needs {} parts, and the model can be cut into at most {}; lower --stages or --chunks", count,
           std::max<size_t>(places.size() - 1, 1));
    }
    starts = choose_starts(thin_out(places, std::max(kFewestPlacesTried, kPlacesTriedPerPart * count)), count);
  }
  Parts parts(graph.size(), kFloats);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!floats[id]) parts[id] = static_cast<int>(std::ranges::upper_bound(starts, id) - starts.begin()) - 1;
  }
  return parts;
}

Parts cut_at(const Graph& graph, const std::vector<bool>& floats, const std::vector<Port>& cuts) {
  const auto last = static_cast<int>(cuts.size());
  Parts parts(graph.size(), last);
  for (int part = last; part-- > 0;) parts[cuts[part].node] = part;
  for (NodeId id = graph.size(); id-- > 0;) {
    for (const NodeId operand : graph[id].operands) parts[operand] = std::min(parts[operand], parts[id]);
    if (floats[id]) parts[id] = kFloats;
  }
  for (int part = 0; part <= last; ++part) {
    if (std::ranges::count(parts, part) > 0) continue;
    fail(ErrorKind::invalid, "--cut {} leaves nothing to compute {} it; cut at another tensor",
         quote(cuts[std::min(part, last - 1)].name), part < last ? "before" : "after");
  }
  return parts;
}

}  // namespace preheat::parallel
