#include "onnx/import.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "onnx/graph_lowering.h"
#include "onnx/operators.h"
#include "onnx/signature.h"
#include "onnx/states.h"

namespace preheat {

struct OnnxModel::Parsed {
  importer::ModelFile file;
};

namespace importer {
namespace {

constexpr size_t kNodesNamed = 5;

void refuse_operators(const std::vector<UnsupportedOperator>& operators) {
  if (operators.empty()) return;
  std::string list;
  for (const auto& [name, nodes] : operators) {
    list += fmt::format("\n  {}: ", printable(name));
    for (size_t i = 0; i < std::min(nodes.size(), kNodesNamed); ++i) list += (i == 0 ? "" : ", ") + quote(nodes[i]);
    if (nodes.size() > kNodesNamed) list += fmt::format(" and {} more", nodes.size() - kNodesNamed);
  }
  fail(ErrorKind::invalid, "these operators are not supported:{}\n{}", list,
       "Export the model without them, or give one of another domain its code with --custom-op; docs/onnx.md "
       "lists what imports.");
}

void require_made_by_nodes(const ModelFile& model, const std::vector<std::string>& kept) {
  std::set<std::string_view> unseen(kept.begin(), kept.end());
  for (const OnnxNode& node : model.nodes) {
    for (const std::string& output : node.outputs) {
      if (!output.empty()) unseen.erase(output);
    }
  }
  if (unseen.empty()) return;
  const auto node = std::ranges::find(model.nodes, *unseen.begin(), &OnnxNode::name);
  const bool is_node = node != model.nodes.end() && !node->outputs.empty();
  fail(ErrorKind::invalid, "--keep names {}, which no node of the outermost graph makes{}", quote(*unseen.begin()),
       is_node ? "; the node of that name makes " + quote(node->outputs[0]) : "; give the name of a node's output");
}

Graph import_graph(const ModelFile& model, const ImportOptions& options, const ExternalDataReader& read_external,
                   Names* all_names) {
  Graph graph;
  Builder builder(graph);
  require_made_by_nodes(model, options.kept);
  std::vector<std::string> names = model.outputs;
  names.insert(names.end(), options.kept.begin(), options.kept.end());
  const std::vector<NodeId> inputs = declare_inputs(model, options, builder);
  const Ties ties = match_states(model, options.states);
  declare_states(ties, graph);
  const std::vector<Tensor> outputs = lower_model(model, options, inputs, names, builder, read_external, all_names);
  builder.set_origins({});
  std::unordered_set<std::string_view> listed;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (listed.insert(names[i]).second) builder.output(names[i], outputs[i].id());
  }
  tie_states(ties, graph);
  return all_names != nullptr ? graph : remove_dead_code(graph);
}

// The model's graph, the functions that it calls, and the subgraphs of both.
void for_each_used_graph(const ModelFile& model, const ImportOptions& options,
                         const std::function<void(const OnnxGraph&)>& visit) {
  std::vector<const OnnxGraph*> roots = {&model};
  std::set<const OnnxGraph*> seen;
  for (size_t i = 0; i < roots.size(); ++i) {
    for_each_graph(*roots[i], [&](const OnnxGraph& graph) {
      visit(graph);
      for (const OnnxNode& node : graph.nodes) {
        const auto called = model.functions.find(node.op);
        if (options.custom_ops.contains(node.op)) continue;
        if (called != model.functions.end() && seen.insert(&called->second).second) roots.push_back(&called->second);
      }
    });
  }
}

void add_locations(const StoredTensor* tensor, std::set<std::string>& locations) {
  if (tensor == nullptr) return;
  if (tensor->external) locations.insert(tensor->external->location);
  for (const StoredTensor& part : tensor->sparse) add_locations(&part, locations);
}

}  // namespace
}  // namespace importer

OnnxModel::OnnxModel(Bytes file, std::string label)
    : parsed_(std::make_shared<const Parsed>(Parsed{importer::parse_model_file(file, std::move(label))})) {}

std::vector<std::string> OnnxModel::external_locations() const {
  std::set<std::string> locations;
  const auto add_attributes = [&](const std::vector<importer::Attribute>& attributes) {
    for (const auto& one : attributes)
      importer::add_locations(std::get_if<importer::StoredTensor>(&one.value), locations);
  };
  importer::for_each_used_graph(parsed_->file, {}, [&](const importer::OnnxGraph& graph) {
    for (const importer::StoredTensor& tensor : graph.initializers) importer::add_locations(&tensor, locations);
    for (const importer::OnnxNode& node : graph.nodes) add_attributes(node.attributes);
  });
  for (const auto& [name, function] : parsed_->file.functions) add_attributes(function.defaults);
  return {locations.begin(), locations.end()};
}

std::vector<DeclaredInput> OnnxModel::inputs() const { return parsed_->file.inputs; }

std::vector<DeclaredInput> OnnxModel::outputs() const { return parsed_->file.declared_outputs; }

std::set<std::string> OnnxModel::state_inputs(const std::map<std::string, std::string>& states) const {
  std::set<std::string> inputs;
  for (const importer::Tie& tie : importer::match_states(parsed_->file, states)) inputs.insert(tie.input);
  return inputs;
}

std::vector<UnsupportedOperator> OnnxModel::unsupported_operators(const ImportOptions& options) const {
  std::map<std::string, std::vector<std::string>> nodes_by_operator;
  importer::for_each_used_graph(parsed_->file, options, [&](const importer::OnnxGraph& graph) {
    for (const importer::OnnxNode& node : graph.nodes) {
      const bool is_known = importer::find_operator(node.op) != nullptr || parsed_->file.functions.contains(node.op) ||
                            options.custom_ops.contains(node.op);
      if (!is_known) nodes_by_operator[node.op].push_back(node.name);
    }
  });
  std::vector<UnsupportedOperator> operators;
  for (auto& [name, nodes] : nodes_by_operator) operators.push_back({name, std::move(nodes)});
  return operators;
}

std::vector<InnerTensor> OnnxModel::inner_tensors() const {
  const importer::ModelFile& model = parsed_->file;
  std::unordered_set<std::string_view> read(model.outputs.begin(), model.outputs.end());
  for (const importer::OnnxNode& node : model.nodes) {
    read.insert(node.inputs.begin(), node.inputs.end());
    read.insert(node.captures.begin(), node.captures.end());
  }
  std::vector<InnerTensor> tensors;
  for (const int i : importer::topological_order(model.nodes)) {
    const importer::OnnxNode& node = model.nodes[i];
    for (const std::string& name : node.outputs) {
      if (!name.empty() && read.contains(name)) tensors.push_back({name, node.name, node.op});
    }
  }
  return tensors;
}

Graph OnnxModel::import(const ImportOptions& options, const ExternalDataReader& read_external, Names* names) const {
  using importer::kNewestOpset;
  using importer::kOldestOpset;
  const importer::ModelFile& model = parsed_->file;
  std::map<std::string, Bytes> files;
  const ExternalDataReader read_once = [&](const std::string& location) {
    if (!files.contains(location)) files[location] = read_external(location);
    return files[location];
  };
  try {
    importer::refuse_operators(unsupported_operators(options));
    if (model.opset < kOldestOpset || model.opset > kNewestOpset) {
      fail(ErrorKind::invalid, "it uses opset {}, and Preheat reads {} to {}; export it with one of those, or use {}",
           model.opset, kOldestOpset, kNewestOpset, "onnx.version_converter");
    }
    return importer::import_graph(model, options, read_once, names);
  } catch (const UnboundInputs& error) {
    throw UnboundInputs(fmt::format("{}: {}", printable(model.label), error.what()), error.inputs);
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("{}: {}", printable(model.label), error.what()));
  }
}

}  // namespace preheat
