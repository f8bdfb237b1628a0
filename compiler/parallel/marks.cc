#include "parallel/marks.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"
#include "base/suggest.h"

namespace preheat::parallel {
namespace {

// A name stands for itself, whatever signs it has. Nodes count only where no tensor matches.
std::vector<Port> match(const Names& names, const std::string& pattern, std::string_view flag) {
  std::vector<Port> found;
  for (const bool is_exact : {true, false}) {
    for (const std::vector<Port>* list : {&names.tensors, &names.nodes}) {
      std::ranges::copy_if(*list, std::back_inserter(found), [&](const Port& port) {
        return is_exact ? port.name == pattern : fnmatch(pattern.c_str(), port.name.c_str(), 0) == 0;
      });
      if (!found.empty()) return found;
    }
  }
  std::vector<std::string> known;
  for (const std::vector<Port>* list : {&names.tensors, &names.nodes}) {
    for (const Port& port : *list) known.push_back(port.name);
  }
  fail(ErrorKind::invalid,
       "{}: the pattern {} matches nothing{}; it must match the whole name of an input, an initializer, a node or a "
       "node's output, and * stands for any text",
       flag, quote(pattern), did_you_mean(pattern, known));
}

}  // namespace

std::vector<Mark> find_marks(const Names& names, const WrittenLayouts& tensors, const std::vector<std::string>& cuts) {
  std::vector<Mark> marks;
  std::map<std::string, std::string> patterns;  // that gave each name its layout
  for (const auto& [pattern, layout] : tensors) {
    for (const Port& port : match(names, pattern, "--sharding")) {
      if (port.name != pattern && tensors.contains(port.name)) continue;
      const std::string& first = patterns.try_emplace(port.name, pattern).first->second;
      if (first == pattern) marks.push_back({port.name, port.node, layout});
      if (tensors.at(first) == layout) continue;
      fail(ErrorKind::invalid, "--sharding: {} and {} give {} two layouts; narrow one, or give that name its own",
           quote(first), quote(pattern), quote(port.name));
    }
  }
  std::set<NodeId> cut_nodes;
  for (const std::string& pattern : cuts) {
    for (const Port& port : match(names, pattern, "--cut")) {
      if (cut_nodes.insert(port.node).second) marks.push_back({port.name, port.node});
    }
  }
  // Several names may stand for one value, as across an Identity.
  std::map<std::string_view, size_t> places;
  for (const Port& tensor : names.tensors) places.emplace(tensor.name, places.size());
  std::ranges::stable_sort(marks, {}, [&](const Mark& mark) {
    return std::pair(mark.node, mark.layout && places.contains(mark.name) ? places.at(mark.name) : places.size());
  });
  return marks;
}

Graph insert_marks(const Graph& graph, const std::vector<Mark>& marks) {
  Graph result = graph.without_nodes();
  std::vector<NodeId> own_ids(graph.size());
  std::vector<NodeId> new_ids(graph.size());
  size_t next = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    for (size_t i = 0; i < node.operands.size(); ++i)
      node.operands[i] = (node.in_place && i == 0 ? own_ids : new_ids)[node.operands[i]];
    own_ids[id] = new_ids[id] = result.add(std::move(node));
    for (; next < marks.size() && marks[next].node == id; ++next) {
      Node mark = {.op = Op::copy, .dtype = graph[id].dtype, .shape = graph[id].shape, .operands = {new_ids[id]}};
      mark.tag = static_cast<int64_t>(next) + 1;
      mark.origins = graph[id].origins;
      new_ids[id] = result.add(std::move(mark));
    }
  }
  for (Port& port : result.inputs) port.node = own_ids[port.node];
  for (Port& port : result.outputs) port.node = new_ids[port.node];
  return result;
}

}  // namespace preheat::parallel
