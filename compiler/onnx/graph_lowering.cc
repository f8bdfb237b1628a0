#include "onnx/graph_lowering.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/limits.h"
#include "onnx/custom_call.h"
#include "onnx/operators.h"

namespace preheat::importer {
namespace {

using Values = std::vector<std::optional<Tensor>>;  // one that is left out has none

const std::string& name_read_by(const OnnxNode& node, size_t i) {
  return i < node.inputs.size() ? node.inputs[i] : node.captures[i - node.inputs.size()];
}

// What multiplies the scale of a dynamically quantised tensor: the scale of the weights that the tensor meets. No
// quantised operator takes it, so nothing else keeps it out of code.
std::unordered_set<std::string_view> scales_of_weights(const std::vector<OnnxNode>& nodes) {
  std::unordered_set<std::string_view> dynamic_scales;
  for (const OnnxNode& node : nodes) {
    if (node.op == "DynamicQuantizeLinear" && node.outputs.size() > 1) dynamic_scales.insert(node.outputs[1]);
  }
  std::unordered_set<std::string_view> scales;
  for (const OnnxNode& node : nodes) {
    if (node.op != "Mul" || node.inputs.size() != 2) continue;
    for (const int i : {0, 1}) {
      if (dynamic_scales.contains(node.inputs[i])) scales.insert(node.inputs[1 - i]);
    }
  }
  return scales;
}

// What the scopes of one import share.
struct Shared {
  const ModelFile& model;
  Builder& builder;
  const ExternalDataReader& read_external;
  std::optional<int64_t> most_trips;
  std::map<std::string, CustomSpec> custom_ops;
  KnownValues known{builder.graph()};
  // So that a body which is lowered many times holds each of its weights once.
  std::unordered_map<const void*, NodeId> constants;
  std::unordered_map<const OnnxNode*, int> origins;
  int64_t lowered_nodes = 0;
  std::vector<std::string> operators;  // by origin
  std::optional<TrainingMode> training;

  void rewind(const Builder::Mark& mark) {
    builder.rewind(mark);
    known.forget_removed();
    if (training) training->forget_removed();
    std::erase_if(constants, [&](const auto& constant) { return constant.second >= builder.graph().size(); });
  }
};

// One lowering of the model's graph, of a subgraph or of a function's body.
class Scope {
 public:
  Scope(Shared& shared, const OnnxGraph& graph, int64_t opset, int depth)
      : shared_(shared),
        builder_(shared.builder),
        graph_(graph),
        depth_(depth),
        lowering_{builder_,
                  shared.known,
                  opset,
                  shared.read_external,
                  [this](const OnnxGraph& subgraph, const std::vector<Tensor>& inputs) {
                    return lower_subgraph(subgraph, inputs);
                  },
                  [&shared](const Builder::Mark& mark) { shared.rewind(mark); },
                  shared.most_trips,
                  shared.training ? &*shared.training : nullptr} {
    if (depth > kMostNestedGraphs) {
      fail(ErrorKind::invalid, "its functions and subgraphs nest more than {} deep; does a function call itself?",
           kMostNestedGraphs);
    }
  }

  Values run(const Values& inputs, const std::vector<std::string>& outputs) {
    for (const StoredTensor& tensor : graph_.initializers) initializers_[tensor.name] = &tensor;
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      define(graph_.inputs[i].name, i < inputs.size() ? inputs[i] : std::nullopt);
    }
    for (const OnnxNode& node : graph_.nodes) {
      wanted_.insert(node.inputs.begin(), node.inputs.end());
      wanted_.insert(node.captures.begin(), node.captures.end());
    }
    wanted_.insert(outputs.begin(), outputs.end());
    wanted_.erase("");
    scales_ = scales_of_weights(graph_.nodes);
    for (const int node : topological_order(graph_.nodes)) lower_naming_errors(graph_.nodes[node]);
    return values_of(outputs);
  }

  // Of what run() has used.
  Names names() const {
    Names names = {.operators = shared_.operators};
    const auto add = [&](std::vector<Port>& list, const std::string& name, const std::string& tensor) {
      const auto found = values_.find(tensor);
      if (found != values_.end() && found->second && !name.empty()) list.push_back({name, found->second->id()});
    };
    for (const DeclaredInput& input : graph_.inputs) add(names.tensors, input.name, input.name);
    for (const StoredTensor& tensor : graph_.initializers) {
      const auto found = shared_.constants.find(&tensor);
      if (found == shared_.constants.end()) continue;
      names.initializers.push_back(names.tensors.emplace_back(Port{tensor.name, found->second}));
    }
    for (const OnnxNode& node : graph_.nodes) {
      for (const std::string& output : node.outputs) add(names.tensors, output, output);
      if (!node.outputs.empty()) add(names.nodes, node.name, node.outputs[0]);
    }
    if (shared_.training) shared_.training->describe(names);
    return names;
  }

 private:
  void define(const std::string& name, std::optional<Tensor> value) {
    const bool first = !initializers_.contains(name) && values_.emplace(name, value).second;
    if (!first) require(false, fmt::format("{} is defined twice", quote(name)));
  }

  // Initializers load when first used, so an unused one of an unsupported type does no harm.
  std::optional<Tensor> value_of(const std::string& name) {
    if (name.empty()) return std::nullopt;
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    const auto stored = initializers_.find(name);
    if (stored == initializers_.end()) {
      require(outer_ != nullptr, fmt::format("nothing defines {}", quote(name)));
      return outer_->value_of(name);
    }
    if (!shared_.constants.contains(stored->second)) {
      Array values = load_tensor(*stored->second, shared_.read_external);
      const bool is_trained = shared_.training && is_float(values.dtype) && shared_.training->trains_scalar(name);
      const bool is_opaque = values.shape.empty() && (scales_.contains(name) || is_trained);
      shared_.constants[stored->second] =
          is_opaque ? builder_.weight(std::move(values)) : constant(builder_, std::move(values)).id();
    }
    return Tensor(builder_, shared_.constants.at(stored->second));
  }

  Values values_of(const std::vector<std::string>& names) {
    Values values;
    for (const std::string& name : names) values.push_back(value_of(name));
    return values;
  }

  // A tensor whose elements are known starts afresh from them, which cuts off the nodes that computed them.
  Tensor settle(Tensor x) {
    const Known* known = shared_.known.find(x.id());
    if (known == nullptr || known->from_weights || is_float(x.dtype()) || builder_[x.id()].operands.empty()) return x;
    std::vector<Expr> values;
    for (const Element& element : known->elements) values.push_back(element.integer());
    return from_exprs(builder_, x.shape(), values, x.dtype());
  }

  // An attribute that refers to one that the call lacks is left out.
  OnnxNode with_references_resolved(OnnxNode node) const {
    std::erase_if(node.attributes, [&](Attribute& attribute) {
      if (attribute.reference.empty()) return false;
      const auto given = std::ranges::find(call_attributes_, attribute.reference, &Attribute::name);
      if (given != call_attributes_.end()) attribute = {attribute.name, given->value};
      return given == call_attributes_.end();
    });
    return node;
  }

  std::vector<Tensor> lower_subgraph(const OnnxGraph& subgraph, const std::vector<Tensor>& inputs) {
    require(inputs.size() == subgraph.inputs.size(),
            fmt::format("its subgraph must have {} inputs, and has {}", inputs.size(), subgraph.inputs.size()));
    Scope inner(shared_, subgraph, lowering_.opset, depth_ + 1);
    inner.outer_ = this;
    inner.call_attributes_ = call_attributes_;
    std::vector<Tensor> outputs;
    for (const std::optional<Tensor>& output : inner.run({inputs.begin(), inputs.end()}, subgraph.outputs)) {
      require(output.has_value(), "an output of its subgraph is left out");
      outputs.push_back(*output);
    }
    builder_.set_origins({origin_});
    return outputs;
  }

  Values call_function(const OnnxNode& node, const OnnxFunction& function) {
    require(node.inputs.size() <= function.inputs.size(), "it has more inputs than its function");
    if (function.opset < kOldestOpset || function.opset > kNewestOpset) {
      unsupported(fmt::format("a function of opset {}", function.opset));
    }
    // Those names would be looked up among the function's own.
    if (!node.captures.empty()) unsupported("giving a function a subgraph that reads the caller's values");
    std::vector<Attribute> attributes = node.attributes;
    attributes.insert(attributes.end(), function.defaults.begin(), function.defaults.end());
    Scope inner(shared_, function, function.opset, depth_ + 1);
    inner.call_attributes_ = attributes;
    return inner.run(values_of(node.inputs), function.outputs);
  }

  Values call_operator(const OnnxNode& node) {
    const auto custom = shared_.custom_ops.find(node.op);
    const Operator* row = custom == shared_.custom_ops.end() ? find_operator(node.op) : nullptr;
    if (row == nullptr && custom == shared_.custom_ops.end()) unsupported("this operator");
    Values inputs = values_of(node.inputs);
    std::optional<DType> round_to;
    if (row != nullptr && row->compute == Compute::in_f32 && !inputs.empty() && inputs[0]) {
      round_to = inputs[0]->dtype();
      for (std::optional<Tensor>& input : inputs) {
        if (input && is_half(input->dtype())) input = input->cast(DType::f32);
      }
    }
    Call call(lowering_, node, std::move(inputs));
    const Tensor result = row != nullptr ? row->lower(call) : call_custom(call, custom->second);
    call.set_output(0, round_to && is_half(*round_to) ? result.cast(*round_to) : result);
    call.refuse_unread();
    Values outputs;
    for (int i = 0; i < call.output_count(); ++i) outputs.push_back(call.output(i));
    return outputs;
  }

  Values outputs_of(const OnnxNode& node) {
    const auto is_reference = [](const Attribute& attribute) { return !attribute.reference.empty(); };
    const bool refers = std::ranges::any_of(node.attributes, is_reference);
    const OnnxNode resolved = refers ? with_references_resolved(node) : OnnxNode();
    const auto function = shared_.model.functions.find(node.op);
    if (function != shared_.model.functions.end() && !shared_.custom_ops.contains(node.op)) {
      return call_function(refers ? resolved : node, function->second);
    }
    if (refers || node.op != "Constant" || node.outputs.size() != 1) return call_operator(refers ? resolved : node);
    if (!shared_.constants.contains(&node)) shared_.constants[&node] = call_operator(node)[0]->id();
    return {Tensor(builder_, shared_.constants.at(&node))};
  }

  void lower(const OnnxNode& node) {
    if (++shared_.lowered_nodes > kMostNodes) {
      fail(ErrorKind::invalid,
           "with its functions and loops expanded the model has more than {} nodes, which is the limit; split it",
           kMostNodes);
    }
    const Values outputs = outputs_of(node);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!wanted_.contains(node.outputs[i])) continue;
      if (i >= outputs.size() || !outputs[i]) unsupported(fmt::format("output {} ({})", i, quote(node.outputs[i])));
      define(node.outputs[i], settle(*outputs[i]));
    }
  }

  void lower_naming_errors(const OnnxNode& node) {
    Graph& graph = builder_.graph();
    const auto [origin, is_new] = shared_.origins.try_emplace(&node, graph.origins.size());
    if (is_new) {
      graph.origins.push_back(node.name);
      shared_.operators.push_back(node.op);
    }
    origin_ = origin->second;
    builder_.set_origins({origin_});
    const std::string where = fmt::format("node {} ({}): ", quote(node.name), printable(node.op));
    const size_t earlier_checks = graph.checks.size();
    try {
      lower(node);
    } catch (const UnboundInputs& error) {
      throw UnboundInputs(where + error.what(), error.inputs);
    } catch (const Error& error) {
      throw Error(error.kind(), where + error.what());
    }
    for (size_t i = earlier_checks; i < graph.checks.size(); ++i) graph.checks[i].message.insert(0, where);
  }

  Shared& shared_;
  Builder& builder_;
  const OnnxGraph& graph_;
  const int depth_;
  const Lowering lowering_;
  Scope* outer_ = nullptr;                      // whose values a subgraph sees
  std::span<const Attribute> call_attributes_;  // of the function that this is in; the first of a name counts
  int origin_ = 0;                              // of the node that is being lowered
  std::unordered_map<std::string_view, const StoredTensor*> initializers_;
  std::unordered_map<std::string_view, std::optional<Tensor>> values_;
  std::unordered_set<std::string_view> wanted_;
  std::unordered_set<std::string_view> scales_;
};

}  // namespace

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
      if (next_input[node] == nodes[node].inputs.size() + nodes[node].captures.size()) {
        states[node] = State::done;
        order.push_back(node);
        path.pop_back();
      } else if (const auto found = producers.find(name_read_by(nodes[node], next_input[node]++));
                 found != producers.end()) {
        const State state = states[found->second];
        if (state == State::open) require(false, fmt::format("node {} depends on itself", quote(nodes[node].name)));
        if (state == State::unseen) path.push_back(found->second);
      }
    }
  }
  return order;
}

std::vector<Tensor> lower_model(const ModelFile& model, const ImportOptions& options, const std::vector<NodeId>& inputs,
                                const std::vector<std::string>& outputs, Builder& builder,
                                const ExternalDataReader& read_external, Names* names) {
  require(!model.outputs.empty(), "it has no outputs");
  Shared shared{model, builder, read_external, options.most_trips};
  for (const auto& [name, text] : options.custom_ops) shared.custom_ops[name] = parse_custom_spec(name, text);
  if (options.training) shared.training.emplace(builder, *options.training);
  Values values;
  for (const NodeId input : inputs) values.emplace_back(Tensor(builder, input));
  std::vector<Tensor> results;
  Scope scope(shared, model, model.opset, 0);
  for (const std::optional<Tensor>& output : scope.run(values, outputs)) {
    require(output.has_value(), "one of its outputs has no name");
    results.push_back(*output);
  }
  if (names != nullptr) *names = scope.names();
  return results;
}

}  // namespace preheat::importer
