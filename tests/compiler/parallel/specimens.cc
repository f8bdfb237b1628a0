#include "specimens.h"

#include "arrays.h"
#include "ir/builder.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "job_interpreter.h"
#include "preheat/error.h"

namespace preheat::parallel {
namespace {

constexpr int64_t kHeadSize = 4;

class TransformerMaker {
 public:
  explicit TransformerMaker(const TransformerShape& shape) : shape_(shape), hidden_(shape.heads * kHeadSize) {}

  Specimen make() && {
    batch_ = b_.dim("batch", {1, 24});
    seq_ = b_.dim("seq", {1, 6});
    NodeId x = named("x", b_.input("x", DType::f32, {batch_, seq_, hidden_}));
    for (int layer = 0; layer < shape_.layers; ++layer) {
      prefix_ = std::to_string(layer) + ".";
      x = named("mixed", b_.scalar(Op::add, {x, linear("out", attention(normalized(x)), hidden_)}));
      const NodeId inner = b_.scalar(Op::tanh, {linear("up", normalized(x), 4 * hidden_)});
      x = named("y", b_.scalar(Op::add, {x, linear("down", inner, hidden_)}));
    }
    b_.output("y", x);
    return std::move(made_);
  }

 private:
  NodeId named(const std::string& name, NodeId id) {
    made_.names.tensors.push_back({prefix_ + name, id});
    return id;
  }

  void start_node(const std::string& name) {
    b_.set_origins({static_cast<int>(made_.graph.origins.size())});
    made_.graph.origins.push_back(prefix_ + name);
  }

  NodeId weight(std::vector<int64_t> sizes) { return b_.weight(random_array(DType::f32, std::move(sizes), random_)); }

  NodeId linear(const std::string& name, NodeId x, int64_t width) {
    start_node(name);
    const NodeId product = b_.matmul(x, named(name, weight({b_.shape(x).back().constant_term(), width})));
    return named(name + ".y",
                 b_.scalar(Op::add, {b_.scalar(Op::mul, {product, b_.like(product, 0.25)}), weight({width})}));
  }

  NodeId normalized(NodeId x) {
    start_node("norm");
    const NodeId squares = b_.reduce(Op::add, b_.scalar(Op::mul, {x, x}), {2}, true);
    return b_.scalar(Op::div, {x, b_.scalar(Op::sqrt, {squares})});
  }

  NodeId split_heads(NodeId x) {
    x = b_.transpose(b_.reshape(x, {batch_, seq_, shape_.heads, kHeadSize}), std::vector{0, 2, 1, 3});
    return shape_.merges_heads ? b_.reshape(x, {1, batch_ * shape_.heads, seq_, kHeadSize}) : x;
  }

  NodeId attention(NodeId x) {
    const NodeId fused = shape_.fuses_projections ? linear("qkv", x, 3 * hidden_) : 0;
    const auto project = [&](const char* name, int place) {
      return split_heads(shape_.fuses_projections ? b_.slice(fused, 2, place * hidden_, hidden_)
                                                  : linear(name, x, hidden_));
    };
    const NodeId queries = project("q", 0);
    const NodeId keys = project("k", 1);
    const NodeId values = project("v", 2);
    start_node("attention");
    const NodeId powers = b_.scalar(Op::exp, {b_.matmul(queries, b_.transpose(keys, std::vector{0, 1, 3, 2}))});
    const NodeId mixed = b_.matmul(b_.scalar(Op::div, {powers, b_.reduce(Op::add, powers, {3}, true)}), values);
    const NodeId heads = b_.reshape(mixed, {batch_, shape_.heads, seq_, kHeadSize});
    return b_.reshape(b_.transpose(heads, std::vector{0, 2, 1, 3}), {batch_, seq_, hidden_});
  }

  const TransformerShape shape_;
  const int64_t hidden_;
  Specimen made_;
  Builder b_{made_.graph};
  std::mt19937 random_;
  std::string prefix_;
  Expr batch_;
  Expr seq_;
};

}  // namespace

Specimen with_numbered_names(Graph graph) {
  Specimen specimen = {std::move(graph)};
  for (NodeId id = 0; id < specimen.graph.size(); ++id)
    specimen.names.tensors.push_back({"t" + std::to_string(id), id});
  return specimen;
}

Specimen from_text(std::string_view text) { return with_numbered_names(parse_graph(text)); }

Specimen transformer(const TransformerShape& shape) { return TransformerMaker(shape).make(); }

Mesh mesh_of(int data, int model) {
  Mesh mesh;
  if (data > 0) mesh.axes.push_back({"data", data});
  if (model > 0) mesh.axes.push_back({"model", model});
  return mesh;
}

Job parallelize(const Specimen& specimen, const Options& options) {
  return parallelize(specimen.graph, specimen.names, options);
}

std::string find_job_difference(const Specimen& specimen, const Job& job, const std::vector<int64_t>& dims) {
  std::mt19937 random(1);
  const std::vector<Array> inputs = random_inputs(specimen.graph, dims, random);
  const std::vector<Array> expected = interpret(specimen.graph, inputs);
  std::vector<Graph> stages;
  for (const Stage& stage : job.stages) stages.push_back(stage.graph);
  int rank = 0;
  for (const std::vector<Array>& outputs : interpret_job(stages, inputs)) {
    const std::string difference = find_difference(expected, outputs, 2e-5);
    if (!difference.empty()) return "rank " + std::to_string(rank) + ": " + difference;
    ++rank;
  }
  return "";
}

std::string collectives_of(const Graph& graph) {
  std::string names;
  for (const Node& node : graph.nodes) {
    if (is_collective(node.op)) (names += names.empty() ? "" : " ") += traits_of(node.op).name;
  }
  return names;
}

int64_t weight_elements(const Graph& graph) {
  int64_t count = 0;
  for (const Node& node : graph.nodes) count += node.op == Op::weight ? product(node.shape).constant_term() : 0;
  return count;
}

std::string refusal_of(const Specimen& specimen, const Options& options) {
  try {
    parallelize(specimen, options);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid) throw;
    return error.what();
  }
  return "";
}

}  // namespace preheat::parallel
