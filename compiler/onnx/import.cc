#include "onnx/import.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "onnx/operators.h"
#include "onnx/signature.h"

namespace preheat {

struct OnnxModel::Parsed {
  importer::ModelFile file;
};

namespace importer {
namespace {

constexpr size_t kNodesNamed = 5;

void refuse_operators(const ModelFile& model, const std::vector<UnsupportedOperator>& operators) {
  if (operators.empty()) return;
  std::string list;
  for (const auto& [name, nodes] : operators) {
    list += fmt::format("\n  {}: ", printable(name));
    for (size_t i = 0; i < std::min(nodes.size(), kNodesNamed); ++i) list += (i == 0 ? "" : ", ") + quote(nodes[i]);
    if (nodes.size() > kNodesNamed) list += fmt::format(" and {} more", nodes.size() - kNodesNamed);
  }
  fail(ErrorKind::invalid, "these operators are not supported:{}\n{}", list,
       model.has_functions ? "If they are the model's own functions, expand them with onnx.inliner."
                           : "Export the model without them; docs/onnx.md lists what imports.");
}

// Each node after those that feed it, and otherwise in the file's order.
std::vector<int> topological_order(const std::vector<OnnxNode>& nodes) {
  std::unordered_map<std::string_view, int> producers;
  for (int i = 0; i < std::ssize(nodes); ++i) {
    for (const std::string& output : nodes[i].outputs) {
      if (!output.empty()) producers.emplace(output, i);
    }
  }
  enum class State { unseen, open, done };
  std::vector<State> states(nodes.size());
  std::vector<size_t> next_input(nodes.size());
  std::vector<int> order;
  for (int root = 0; root < std::ssize(nodes); ++root) {
    if (states[root] == State::done) continue;
    for (std::vector<int> path = {root}; !path.empty();) {
      const int node = path.back();
      states[node] = State::open;
      if (next_input[node] == nodes[node].inputs.size()) {
        states[node] = State::done;
        order.push_back(node);
        path.pop_back();
      } else if (const auto found = producers.find(nodes[node].inputs[next_input[node]++]); found != producers.end()) {
        const State state = states[found->second];
        if (state == State::open) require(false, fmt::format("node {} depends on itself", quote(nodes[node].name)));
        if (state == State::unseen) path.push_back(found->second);
      }
    }
  }
  return order;
}

// Drops what only served to work out shapes.
void remove_unused_nodes(Graph& graph) {
  std::vector<bool> used(graph.size());
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const Port& port : *ports) used[port.node] = true;
  }
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!used[id]) continue;
    for (const NodeId operand : graph[id].operands) used[operand] = true;
  }
  std::vector<NodeId> new_ids(graph.size());
  std::vector<Node> kept;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!used[id]) continue;
    new_ids[id] = static_cast<NodeId>(kept.size());
    kept.push_back(std::move(graph.nodes[id]));
    for (NodeId& operand : kept.back().operands) operand = new_ids[operand];
  }
  graph.nodes = std::move(kept);
  for (auto* ports : {&graph.inputs, &graph.outputs}) {
    for (Port& port : *ports) port.node = new_ids[port.node];
  }
}

class Importer {
 public:
  Importer(const ModelFile& model, const ExternalDataReader& read_external)
      : model_(model), lowering_{builder_, known_, model.opset, read_external} {}

  Graph run(const ImportOptions& options) && {
    for (const StoredTensor& tensor : model_.initializers) initializers_[tensor.name] = &tensor;
    for (const OnnxNode& node : model_.nodes) wanted_.insert(node.inputs.begin(), node.inputs.end());
    wanted_.insert(model_.outputs.begin(), model_.outputs.end());
    wanted_.erase("");

    const std::vector<NodeId> inputs = declare_inputs(model_, options, builder_);
    for (size_t i = 0; i < inputs.size(); ++i) define(model_.inputs[i].name, inputs[i]);
    for (const int node : topological_order(model_.nodes)) lower_naming_errors(model_.nodes[node]);

    require(!model_.outputs.empty(), "it has no outputs");
    builder_.set_origins({});
    std::unordered_set<std::string_view> listed;
    for (const std::string& name : model_.outputs) {
      if (listed.insert(name).second) builder_.output(name, value_of(name).id());
    }
    remove_unused_nodes(graph_);
    return std::move(graph_);
  }

 private:
  void define(const std::string& name, NodeId node) {
    const bool first = !initializers_.contains(name) && values_.emplace(name, node).second;
    if (!first) require(false, fmt::format("{} is defined twice", quote(name)));
  }

  // Initializers load when first used, so an unused one of an unsupported type does no harm.
  Tensor value_of(const std::string& name) {
    if (const auto found = values_.find(name); found != values_.end()) return {builder_, found->second};
    const auto stored = initializers_.find(name);
    require(stored != initializers_.end(), fmt::format("nothing defines {}", quote(name)));
    const Tensor value = constant(builder_, load_tensor(*stored->second, lowering_.read_external));
    values_.emplace(name, value.id());
    return value;
  }

  // A tensor whose elements are known starts afresh from them, which cuts off the nodes that computed them.
  Tensor settle(Tensor x) {
    const Known* known = known_.find(x.id());
    if (known == nullptr || known->from_weights || is_float(x.dtype()) || graph_[x.id()].operands.empty()) return x;
    std::vector<Expr> values;
    for (const Element& element : known->elements) values.push_back(element.integer());
    return from_exprs(builder_, x.shape(), values, x.dtype());
  }

  void lower(const OnnxNode& node) {
    const Operator& row = *find_operator(node.op);
    std::vector<std::optional<Tensor>> inputs;
    for (const std::string& name : node.inputs) {
      inputs.push_back(name.empty() ? std::nullopt : std::optional(value_of(name)));
    }
    std::optional<DType> round_to;
    if (row.compute == Compute::in_f32 && !inputs.empty() && inputs[0]) {
      round_to = inputs[0]->dtype();
      for (std::optional<Tensor>& input : inputs) {
        if (input && is_half(input->dtype())) input = input->cast(DType::f32);
      }
    }
    Call call(lowering_, node, std::move(inputs));
    const Tensor result = row.lower(call);
    call.set_output(0, round_to && is_half(*round_to) ? result.cast(*round_to) : result);
    call.refuse_unread();
    for (int i = 0; i < call.output_count(); ++i) {
      if (!wanted_.contains(node.outputs[i])) continue;
      if (!call.output(i)) unsupported(fmt::format("output {} ({})", i, quote(node.outputs[i])));
      define(node.outputs[i], settle(*call.output(i)).id());
    }
  }

  void lower_naming_errors(const OnnxNode& node) {
    builder_.set_origins({static_cast<int>(graph_.origins.size())});
    graph_.origins.push_back(node.name);
    const std::string where = fmt::format("node {} ({}): ", quote(node.name), node.op);
    const size_t earlier_checks = graph_.checks.size();
    try {
      lower(node);
    } catch (const UnboundInputs& error) {
      throw UnboundInputs(where + error.what(), error.inputs);
    } catch (const Error& error) {
      throw Error(error.kind(), where + error.what());
    }
    for (size_t i = earlier_checks; i < graph_.checks.size(); ++i) graph_.checks[i].message.insert(0, where);
  }

  const ModelFile& model_;
  Graph graph_;
  Builder builder_{graph_};
  KnownValues known_{graph_};
  Lowering lowering_;
  std::unordered_map<std::string_view, const StoredTensor*> initializers_;
  std::unordered_map<std::string_view, NodeId> values_;
  std::unordered_set<std::string_view> wanted_;
};

}  // namespace
}  // namespace importer

OnnxModel::OnnxModel(Bytes file, std::string label)
    : parsed_(std::make_shared<const Parsed>(Parsed{importer::parse_model_file(file, std::move(label))})) {}

std::vector<std::string> OnnxModel::external_locations() const {
  std::set<std::string> locations;
  const auto note = [&](const importer::StoredTensor* tensor) {
    if (tensor != nullptr && tensor->external) locations.insert(tensor->external->location);
  };
  for (const importer::StoredTensor& tensor : parsed_->file.initializers) note(&tensor);
  for (const importer::OnnxNode& node : parsed_->file.nodes) {
    for (const auto& attribute : node.attributes) note(std::get_if<importer::StoredTensor>(&attribute.value));
  }
  return {locations.begin(), locations.end()};
}

std::vector<DeclaredInput> OnnxModel::inputs() const { return parsed_->file.inputs; }

std::vector<UnsupportedOperator> OnnxModel::unsupported_operators() const {
  std::map<std::string, std::vector<std::string>> nodes_by_operator;
  for (const importer::OnnxNode& node : parsed_->file.nodes) {
    if (importer::find_operator(node.op) == nullptr) nodes_by_operator[node.op].push_back(node.name);
  }
  std::vector<UnsupportedOperator> operators;
  for (auto& [name, nodes] : nodes_by_operator) operators.push_back({name, std::move(nodes)});
  return operators;
}

Graph OnnxModel::import(const ImportOptions& options, const ExternalDataReader& read_external) const {
  using importer::kNewestOpset;
  using importer::kOldestOpset;
  const importer::ModelFile& model = parsed_->file;
  std::map<std::string, Bytes> files;
  const ExternalDataReader read_once = [&](const std::string& location) {
    if (!files.contains(location)) files[location] = read_external(location);
    return files[location];
  };
  try {
    importer::refuse_operators(model, unsupported_operators());
    if (model.opset < kOldestOpset || model.opset > kNewestOpset) {
      fail(ErrorKind::invalid, "it uses opset {}, and Preheat reads {} to {}; export it with one of those, or use {}",
           model.opset, kOldestOpset, kNewestOpset, "onnx.version_converter");
    }
    return importer::Importer(model, read_once).run(options);
  } catch (const UnboundInputs& error) {
    throw UnboundInputs(fmt::format("{}: {}", printable(model.label), error.what()), error.inputs);
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("{}: {}", printable(model.label), error.what()));
  }
}

}  // namespace preheat
