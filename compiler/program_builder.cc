#include "program_builder.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/libraries.h"
#include "base/limits.h"
#include "ir/interpreter.h"
#include "passes/analysis.h"
#include "serialize/ranks.h"

namespace preheat {
namespace {

constexpr size_t kNameDigits = 16;

}  // namespace

Bytes ProgramBuilder::make_weight(const Graph& graph, const Parameter& parameter, int rank) {
  Array values = evaluate_constant(graph, parameter.node, rank);
  values.shape = {values.size()};
  if (values.dtype != parameter.dtype) {
    values = evaluate_node({.op = Op::cast, .dtype = parameter.dtype, .shape = {values.size()}}, {&values, 1});
  }
  if (parameter.packing) {
    Node packing = *parameter.packing;
    packing.dtype = parameter.dtype;
    values = evaluate_node(packing, {&values, 1});
  }
  return parameter.transform != nullptr ? parameter.transform(values) : values.bytes;
}

void ProgramBuilder::describe_parameters(std::span<const Parameter> parameters, pb::Kernel& kernel) {
  for (const Parameter& parameter : parameters) {
    pb::Parameter& described = *kernel.add_parameters();
    described.set_dtype(static_cast<uint32_t>(parameter.dtype));
    described.set_layout(parameter.layout);
    described.set_written(parameter.written);
    described.set_updated(parameter.updated);
  }
}

pb::Kernel ProgramBuilder::describe_library_kernel(const LibraryCall& call, std::span<const Parameter> parameters) {
  pb::Kernel kernel;
  kernel.set_implementation(fmt::format("matmul-{}-{}", kCublasLt, name_of(call.precision)));
  describe_parameters(parameters, kernel);
  pb::LibraryProduct& product = *kernel.mutable_library_product();
  product.set_left_transposed(call.left.transposed);
  product.set_right_transposed(call.right.transposed);
  product.set_tf32(call.precision == Precision::tf32);
  kernel.set_name(fmt::format("{}_matmul{}_{}", kCublasLt, call.bias ? "_add" : "",
                              xxh3(kernel.SerializeAsString()).substr(0, kNameDigits)));
  return kernel;
}

ProgramBuilder::ProgramBuilder(std::shared_ptr<const Graph> graph, const Target& target) : graph_(std::move(graph)) {
  pb::Program& program = result_.program;
  program.set_target(to_string(target));
  program.mutable_plan();
  store_mesh(graph_->mesh, *program.mutable_mesh());
  for (const Dim& dim : graph_->dims) {
    pb::Dim& stored = *program.add_dims();
    stored.set_name(dim.name);
    stored.set_min(dim.range.low);
    stored.set_max(dim.range.high);
    if (dim.mesh_axis >= 0) stored.set_mesh_axis(dim.mesh_axis);
  }
  require_whole_units();
  for (const Check& check : graph_->checks) {
    pb::Check& stored = *program.add_checks();
    stored.set_value_expr(expr_id(check.value));
    stored.set_message(check.message);
  }
  add_signature();
  add_trained();
  for (const std::string& origin : graph_->origins) program.add_origins(origin);
  for (const Node& node : graph_->nodes) model_elements_ += node.data ? node.data->size() : 0;
}

// These checks come first, since the others count in units.
void ProgramBuilder::require_whole_units() {
  for (int id = 0; id < std::ssize(graph_->dims); ++id) {
    const Dim& dim = graph_->dims[id];
    if (dim.unit == 1) continue;
    const uint32_t units = atom_id({.kind = Atom::Kind::dim, .id = id});
    const uint32_t rounded = operation_id(pb::Expr::MUL, expr_id(dim.unit), units);
    const uint32_t negated = operation_id(pb::Expr::MUL, expr_id(-1), operation_id(pb::Expr::DIM, id));
    pb::Check& stored = *result_.program.add_checks();
    stored.set_value_expr(operation_id(pb::Expr::ADD, rounded, negated));
    stored.set_message(fmt::format("the dim {} is split into {} equal parts, so its size must be a multiple of {}",
                                   quote(dim.name), dim.unit, dim.unit));
  }
}

uint32_t ProgramBuilder::add_launch(const Kernel& kernel, KernelCode code, std::span<const Expr> arguments,
                                    bool on_host) {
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
  if (kernel.custom) {
    for (const Expr& size : kernel.custom->sizes) launch.add_scalar_exprs(expr_id(size));
  } else {
    for (const Expr& dim : dims_of(kernel)) {
      const int64_t argument = dim.as_atom()->id - std::ssize(graph_->dims);
      launch.add_scalar_exprs(expr_id(argument < 0 ? dim : arguments[argument]));
    }
  }
  for (const Expr& size : code.grid) launch.add_grid_exprs(expr_id(size));
  for (const int origin : kernel.origins) launch.add_origins(origin);
  launch.set_kernel(kernel_id(kernel, std::move(code), on_host));
  return launch.kernel();
}

void ProgramBuilder::add_library_call(const LibraryCall& call, const Expr& condition) {
  std::vector<Parameter> parameters = {call.result.parameter, call.left.parameter, call.right.parameter,
                                       call.workspace};
  if (call.bias) parameters.push_back(*call.bias);
  pb::Plan& plan = *result_.program.mutable_plan();
  codeless_launches_.emplace_back(plan.launches_size(), describe_library_kernel(call, parameters));

  pb::Launch& launch = *plan.add_launches();
  for (const Parameter& parameter : parameters) launch.add_buffers(buffer_id(parameter));
  for (const Expr& size : {call.batch * condition, call.rows, call.columns}) launch.add_grid_exprs(expr_id(size));
  launch.add_scalar_exprs(expr_id(call.depth));
  const auto add_matrix = [&](const StridedMatrix& matrix, const Expr& height, const Expr& width) {
    for (const Expr& e : {matrix.offset, matrix.batch_stride, matrix.line_stride}) launch.add_scalar_exprs(expr_id(e));
    const int64_t elements = std::min(most_elements({call.batch, height, width}), kMostTensorBytes);
    launch.set_bytes(launch.bytes() + elements * size_of(matrix.parameter.dtype));
  };
  add_matrix(call.result, call.rows, call.columns);
  add_matrix(call.left, call.rows, call.depth);
  add_matrix(call.right, call.depth, call.columns);
  launch.set_flops(most_elements({call.batch, call.rows, call.columns, call.depth * 2}));
  for (const int origin : call.origins) launch.add_origins(origin);
}

// The kernels that have no source come last.
Compilation ProgramBuilder::finish() && {
  pb::Program& program = result_.program;
  for (auto& [launch, kernel] : codeless_launches_) {
    const auto [found, is_new] = kernels_.try_emplace(kernel.name(), program.kernels_size());
    if (is_new) *program.add_kernels() = std::move(kernel);
    program.mutable_plan()->mutable_launches(launch)->set_kernel(found->second);
  }
  if (std::ranges::any_of(program.kernels(), &pb::Kernel::has_library_product)) {
    program.add_libraries(std::string(kCublasLt));
  }
  return std::move(result_);
}

void ProgramBuilder::add_step(NodeId id) {
  const Node& node = (*graph_)[id];
  pb::HostStep& step = *result_.program.mutable_plan()->add_steps();
  step.set_launches(result_.program.plan().launches_size());
  step.set_dim(node.axes[0]);
  if (node.op == Op::measure) return step.set_buffer(buffers_.at(id));
  step.set_kind(node.op == Op::loop ? pb::HostStep::LOOP : pb::HostStep::REPEAT);
  step.set_condition_expr(expr_id(node.index[0]));
}

uint32_t ProgramBuilder::expr_id(const Expr& e) {
  // The loader reads a dim from an axis whose size is that dim and no more.
  if (e.terms().size() == 1 && e.terms()[0].factors.size() == 1 && e.constant_term() == 0) {
    const Atom& atom = *e.terms()[0].factors[0];
    if (atom.kind == Atom::Kind::dim && e.terms()[0].coefficient == graph_->dims[atom.id].unit)
      return operation_id(pb::Expr::DIM, atom.id);
  }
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
  if (atom.kind == Atom::Kind::dim) {
    const uint32_t size = operation_id(pb::Expr::DIM, atom.id);
    const int64_t unit = graph_->dims[atom.id].unit;
    return unit == 1 ? size : operation_id(pb::Expr::FLOOR_DIV, size, expr_id(unit));
  }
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

void ProgramBuilder::add_signature() {
  pb::Program& program = result_.program;
  const std::vector<State>& states = graph_->states;
  for (const State& state : states) {
    const Port& port = graph_->inputs[state.input];
    add_port_buffer(port, pb::Buffer::STATE, program.states_size());
    pb::State& stored = *program.add_states();
    stored.set_input(state.input);
    stored.set_output(state.output);
    stored.set_is_copied(state.is_copied);
    for (const Expr& extent : (*graph_)[port.node].shape) stored.add_room_exprs(expr_id(extent));
  }
  for (const Port& port : graph_->inputs) {
    const auto state = std::ranges::find(states, program.inputs_size(), &State::input);
    if (state == states.end()) add_port_buffer(port, pb::Buffer::INPUT, program.inputs_size());
    describe_port(port, state == states.end() ? (*graph_)[port.node].shape : state->before, *program.add_inputs());
  }
  for (const Port& port : graph_->outputs) {
    const auto state = std::ranges::find(states, program.outputs_size(), &State::output);
    if (state == states.end()) add_port_buffer(port, pb::Buffer::OUTPUT, program.outputs_size());
    describe_port(port, state == states.end() ? (*graph_)[port.node].shape : state->after, *program.add_outputs());
  }
}

void ProgramBuilder::describe_port(const Port& port, const Shape& shape, pb::Tensor& tensor) {
  tensor.set_name(port.name);
  tensor.set_dtype(static_cast<uint32_t>((*graph_)[port.node].dtype));
  for (const Expr& extent : shape) tensor.add_shape_exprs(expr_id(extent));
}

void ProgramBuilder::add_port_buffer(const Port& port, pb::Buffer::Kind kind, int index) {
  const Node& node = (*graph_)[port.node];
  buffers_[graph_->home_of(port.node)] = add_buffer(kind, node.dtype, node.shape);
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
  if (kind != pb::Buffer::WEIGHT) buffer.set_bytes_expr(expr_id(product(shape) * width));
  return result_.program.plan().buffers_size() - 1;
}

uint32_t ProgramBuilder::buffer_id(const Parameter& parameter) {
  if (parameter.constant) return weight_id(parameter);
  const auto [found, is_new] = buffers_.try_emplace(graph_->home_of(parameter.node));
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
    const auto make = [graph = graph_, parameter](int rank) { return make_weight(*graph, parameter, rank); };
    result_.weights.push_back({static_cast<int>(found->second), make, mesh_axes_behind(*graph_, parameter.node)});
  }
  return found->second;
}

uint32_t ProgramBuilder::kernel_id(const Kernel& kernel, KernelCode code, bool on_host) {
  if (on_host) code.source.insert(0, kHostSourceMark);
  const std::string name = describe(kernel) + "_" + xxh3(code.source).substr(0, kNameDigits);
  const auto [found, is_new] = kernels_.try_emplace(name, result_.program.kernels_size());
  if (!is_new) return found->second;

  pb::Kernel& stored = *result_.program.add_kernels();
  stored.set_name(name);
  stored.set_implementation(code.implementation);
  stored.set_scratch_bytes(code.scratch_bytes);
  stored.set_block_threads(code.block_threads);
  stored.set_on_host(on_host);
  describe_parameters(kernel.parameters, stored);
  result_.sources.push_back(
      std::move(code.source.replace(code.source.find(kNamePlaceholder), kNamePlaceholder.size(), name)));
  return found->second;
}

}  // namespace preheat
