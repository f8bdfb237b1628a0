#include "program_builder.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/limits.h"
#include "ir/interpreter.h"
#include "passes/analysis.h"

namespace preheat {
namespace {

constexpr size_t kNameDigits = 16;

Bytes make_weight(const Graph& graph, const Parameter& parameter) {
  Array values = evaluate_constant(graph, parameter.node);
  values.shape = {values.size()};
  if (values.dtype != parameter.dtype) {
    values = evaluate_node({.op = Op::cast, .dtype = parameter.dtype, .shape = {values.size()}}, {&values, 1});
  }
  if (parameter.packing) {
    Node packing = *parameter.packing;
    packing.dtype = parameter.dtype;
    values = evaluate_node(packing, {&values, 1});
  }
  return values.bytes;
}

}  // namespace

ProgramBuilder::ProgramBuilder(std::shared_ptr<const Graph> graph, const Target& target) : graph_(std::move(graph)) {
  pb::Program& program = result_.program;
  program.set_target(to_string(target));
  program.mutable_plan();
  for (const Dim& dim : graph_->dims) {
    pb::Dim& stored = *program.add_dims();
    stored.set_name(dim.name);
    stored.set_min(dim.range.low);
    stored.set_max(dim.range.high);
  }
  for (const Check& check : graph_->checks) {
    pb::Check& stored = *program.add_checks();
    stored.set_value_expr(expr_id(check.value));
    stored.set_message(check.message);
  }
  for (const Port& port : graph_->inputs) {
    const int index = program.inputs_size();
    add_port(port, pb::Buffer::INPUT, index, *program.add_inputs());
  }
  for (const Port& port : graph_->outputs) {
    const int index = program.outputs_size();
    add_port(port, pb::Buffer::OUTPUT, index, *program.add_outputs());
  }
  for (const std::string& origin : graph_->origins) program.add_origins(origin);
  for (const Node& node : graph_->nodes) model_elements_ += node.data ? node.data->size() : 0;
}

void ProgramBuilder::add_launch(const Kernel& kernel, KernelCode code, std::span<const Expr> arguments) {
  pb::Plan& plan = *result_.program.mutable_plan();
  pb::Launch& launch = *plan.add_launches();
  const int64_t steps = std::max<int64_t>(bounds(iterations(kernel.parallel) * work_per_point(kernel)).high, 0);
  launch.set_flops(steps);
  for (const Parameter& parameter : kernel.parameters) {
    const uint32_t buffer = buffer_id(parameter);
    launch.add_buffers(buffer);
    // A gather or a slice reads only part of its source.
    const uint64_t touched = std::min(steps, kMostTensorBytes) * size_of(parameter.dtype);
    launch.set_bytes(launch.bytes() + std::min<uint64_t>(plan.buffers(static_cast<int>(buffer)).max_bytes(), touched));
  }
  for (const Expr& dim : dims_of(kernel)) {
    const int64_t argument = dim.as_atom()->id - std::ssize(graph_->dims);
    launch.add_scalar_exprs(expr_id(argument < 0 ? dim : arguments[argument]));
  }
  for (const Expr& size : code.grid) launch.add_grid_exprs(expr_id(size));
  for (const int origin : kernel.origins) launch.add_origins(origin);
  launch.set_kernel(kernel_id(kernel, std::move(code)));
  if (const Node& written = (*graph_)[kernel.parameters[0].node]; written.op == Op::measure) {
    pb::Measure& measure = *plan.add_measures();
    measure.set_launches(plan.launches_size());
    measure.set_buffer(launch.buffers(0));
    measure.set_dim(written.axes[0]);
  }
}

uint32_t ProgramBuilder::expr_id(const Expr& e) {
  std::optional<uint32_t> sum;
  if (e.constant_term() != 0 || e.is_constant()) sum = operation_id(pb::Expr::CONSTANT, e.constant_term());
  for (const Term& term : e.terms()) {
    std::optional<uint32_t> value;
    if (term.coefficient != 1) value = operation_id(pb::Expr::CONSTANT, term.coefficient);
    for (const AtomPtr& atom : term.factors) {
      const uint32_t factor = atom_id(*atom);
      value = value ? operation_id(pb::Expr::MUL, *value, factor) : factor;
    }
    sum = sum ? operation_id(pb::Expr::ADD, *sum, *value) : value;
  }
  return *sum;
}

uint32_t ProgramBuilder::atom_id(const Atom& atom) {
  if (atom.kind == Atom::Kind::var) fail_internal("a size depends on a loop variable");
  if (atom.kind == Atom::Kind::dim) return operation_id(pb::Expr::DIM, atom.id);
  const uint32_t a = expr_id(atom.a);
  return operation_id(atom.kind == Atom::Kind::min ? pb::Expr::MIN : pb::Expr::FLOOR_DIV, a, expr_id(atom.b));
}

uint32_t ProgramBuilder::operation_id(pb::Expr::Op op, int64_t a, int64_t b) {
  const auto [found, is_new] = operations_.try_emplace({op, a, b}, result_.program.exprs_size());
  if (is_new) {
    pb::Expr& stored = *result_.program.add_exprs();
    stored.set_op(op);
    stored.set_a(a);
    stored.set_b(b);
  }
  return found->second;
}

void ProgramBuilder::add_port(const Port& port, pb::Buffer::Kind kind, int index, pb::Tensor& tensor) {
  const Node& node = (*graph_)[port.node];
  tensor.set_name(port.name);
  tensor.set_dtype(static_cast<uint32_t>(node.dtype));
  for (const Expr& extent : node.shape) tensor.add_shape_exprs(expr_id(extent));
  buffers_[port.node] = add_buffer(kind, node.dtype, node.shape);
  result_.program.mutable_plan()->mutable_buffers()->rbegin()->set_index(index);
}

uint32_t ProgramBuilder::add_buffer(pb::Buffer::Kind kind, DType dtype, const Shape& shape) {
  const auto width = static_cast<int64_t>(size_of(dtype));
  if (most_elements(shape) > kMostTensorBytes / width) {
    fail(ErrorKind::invalid,
         "a tensor of {}{} can have {} elements, and the limit is {} TiB; narrow the ranges of the dims with --dim, or "
         "make it smaller in the model",
         name_of(dtype), to_string(shape, graph_->style()), most_elements(shape), kMostTensorBytes >> 40);
  }
  pb::Buffer& buffer = *result_.program.mutable_plan()->add_buffers();
  buffer.set_kind(kind);
  buffer.set_max_bytes(most_elements(shape) * width);
  return result_.program.plan().buffers_size() - 1;
}

uint32_t ProgramBuilder::buffer_id(const Parameter& parameter) {
  if (parameter.constant) return weight_id(parameter);
  const auto [found, is_new] = buffers_.try_emplace(parameter.node);
  if (is_new) found->second = add_buffer(pb::Buffer::ARENA, parameter.dtype, (*graph_)[parameter.node].shape);
  return found->second;
}

void ProgramBuilder::limit_folded(const Node& constant) const {
  if (most_elements(constant.shape) - model_elements_ <= kMostFoldedGrowth) return;
  fail(ErrorKind::invalid,
       "a constant of shape {} would be folded to {} elements, and the limit is {} more than the model's own {}; "
       "expand it less, or make it an input",
       to_string(constant.shape), most_elements(constant.shape), kMostFoldedGrowth, model_elements_);
}

// Launches that want a constant in the same form share one copy.
uint32_t ProgramBuilder::weight_id(const Parameter& parameter) {
  std::vector<Expr> form;
  if (const auto& packing = parameter.packing) {
    form = {packing->rank(), packing->index[0]};
    form.insert(form.end(), packing->shape.begin(), packing->shape.end());
    form.insert(form.end(), packing->guards.begin(), packing->guards.end());
  }
  const auto [found, is_new] = weights_.try_emplace({parameter.node, parameter.dtype, std::move(form)});
  if (is_new) {
    const Node& stored = parameter.packing ? *parameter.packing : (*graph_)[parameter.node];
    limit_folded((*graph_)[parameter.node]);
    limit_folded(stored);
    found->second = add_buffer(pb::Buffer::WEIGHT, parameter.dtype, stored.shape);
    result_.weights.push_back(
        {static_cast<int>(found->second), [graph = graph_, parameter] { return make_weight(*graph, parameter); }});
  }
  return found->second;
}

uint32_t ProgramBuilder::kernel_id(const Kernel& kernel, KernelCode code) {
  const std::string name = describe(kernel) + "_" + xxh3(code.source).substr(0, kNameDigits);
  const auto [found, is_new] = kernels_.try_emplace(name, result_.program.kernels_size());
  if (!is_new) return found->second;

  pb::Kernel& stored = *result_.program.add_kernels();
  stored.set_name(name);
  stored.set_implementation(code.implementation);
  stored.set_scratch_bytes(code.scratch_bytes);
  stored.set_block_threads(code.block_threads);
  for (const Parameter& parameter : kernel.parameters) {
    pb::Parameter& described = *stored.add_parameters();
    described.set_dtype(static_cast<uint32_t>(parameter.dtype));
    described.set_layout(parameter.layout);
    described.set_written(stored.parameters_size() == 1);
  }
  result_.sources.push_back(
      std::move(code.source.replace(code.source.find(kNamePlaceholder), kNamePlaceholder.size(), name)));
  return found->second;
}

}  // namespace preheat
