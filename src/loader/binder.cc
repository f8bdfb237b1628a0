#include "loader/binder.h"

#include <algorithm>

#include "base/error.h"
#include "base/suggest.h"
#include "base/tensor_bytes.h"
#include "serialize/exprs.h"
#include "serialize/trained.h"

namespace preheat {
namespace {

[[noreturn]] void fail_to_fit(const std::string& name) {
  fail(ErrorKind::corrupt, "the program is damaged: {} does not fit in its buffer; build the model again", quote(name));
}

// What a split dim must be a multiple of. The program has that only as the check `unit*(dim/unit) - dim >= 0`.
int64_t unit_of(const pb::Program& program, int64_t dim_expr) {
  const auto at = [&](int64_t index) -> const pb::Expr& { return program.exprs(static_cast<int>(index)); };
  for (const pb::Check& check : program.checks()) {
    const pb::Expr& sum = at(check.value_expr());
    if (sum.op() != pb::Expr::ADD) continue;
    const pb::Expr& rounded = at(sum.a());
    const pb::Expr& negated = at(sum.b());
    if (rounded.op() != pb::Expr::MUL || negated.op() != pb::Expr::MUL || negated.b() != dim_expr) continue;
    const pb::Expr& unit = at(rounded.a());
    const pb::Expr& units = at(rounded.b());
    const bool rounds_down = units.op() == pb::Expr::FLOOR_DIV && units.a() == dim_expr && units.b() == rounded.a();
    if (rounds_down && unit.op() == pb::Expr::CONSTANT && unit.a() > 1) return unit.a();
  }
  return 1;
}

}  // namespace

Binder::Binder(const pb::Program& program)
    : program_(program),
      layout_(program, 1),
      given_(program.inputs_size()),
      is_state_(program.inputs_size()),
      is_state_output_(program.outputs_size()),
      is_held_(program.inputs_size()),
      partners_(program.plan().steps_size()),
      sources_(program.dims_size()),
      values_(program.exprs_size()),
      stages_(stages_of_exprs(program)),
      inputs_(program.inputs_size()),
      output_bytes_(program.outputs_size()) {
  for (int i = 0; i < program.inputs_size(); ++i) input_by_name_[program.inputs(i).name()] = i;
  for (const pb::Dim& dim : program.dims()) dims_.push_back(dim.min());  // one with a single value may be no axis
  for (const pb::Tensor& output : program.outputs()) shape_.reserve(output.shape_exprs_size());
  for (const pb::State& state : program.states()) is_state_[state.input()] = is_state_output_[state.output()] = true;
  std::vector<int> open;
  for (int i = 0; i < program.plan().steps_size(); ++i) {
    if (program.plan().steps(i).kind() == pb::HostStep::LOOP) open.push_back(i);
    if (program.plan().steps(i).kind() != pb::HostStep::REPEAT) continue;
    partners_[partners_[i] = open.back()] = i;
    open.pop_back();
  }
}

Call Binder::bind(std::span<const TensorView> given, std::span<const TensorView> held) {
  stage_ = 0;
  match_names(given);
  std::ranges::fill(sources_, Source{});
  for (int i = 0; i < program_.inputs_size(); ++i) {
    is_held_[i] = given_[i] == nullptr;
    if (is_held_[i]) continue;
    check_type(i);
    check_axes(i, /*fixed=*/true);
    read_dims(i);
  }
  take_states(held);
  evaluate_exprs(program_, dims_, values_);
  for (int i = 0; i < program_.inputs_size(); ++i) {
    if (given_[i] != nullptr) check_axes(i, /*fixed=*/false);
  }
  finish_stage();
  for (int i = 0; i < program_.inputs_size(); ++i) {
    if (!is_held_[i]) measure_input(i);
  }
  return {values_, inputs_, output_bytes_, this};
}

// A dim that only states have is 0 at first.
void Binder::take_states(std::span<const TensorView> held) {
  for (int i = 0; i < program_.states_size(); ++i) {
    const auto input = static_cast<int>(program_.states(i).input());
    if (!is_held_[input]) continue;
    if (!held.empty()) {
      given_[input] = &held[i];
      check_axes(input, /*fixed=*/true);
      read_dims(input);
      continue;
    }
    for (const uint32_t index : program_.inputs(input).shape_exprs()) {
      const pb::Expr& e = program_.exprs(static_cast<int>(index));
      if (e.op() != pb::Expr::DIM || sources_[e.a()].input >= 0) continue;
      const pb::Dim& dim = program_.dims(static_cast<int>(e.a()));
      dims_[e.a()] = 0;
      if (dim.min() == 0) continue;
      fail(ErrorKind::invalid,
           "state {0} starts empty, and the program accepts {1} of {2}..{3}; build it with --dim {1}=0..{3}, or give "
           "the state as an input",
           quote(program_.inputs(input).name()), printable(dim.name()), dim.min(), dim.max());
    }
  }
}

int Binder::take_step(int step, int64_t measured) {
  const pb::HostStep& taken = program_.plan().steps(step);
  if (taken.kind() == pb::HostStep::MEASURE) {
    set_dim(step, measured);
    return stage_;
  }
  const bool goes_on = values_[taken.condition_expr()] > 0;
  if (taken.kind() == pb::HostStep::LOOP) {
    set_dim(goes_on ? step : partners_[step], 0);
    return stage_;
  }
  const uint32_t counter = program_.plan().steps(partners_[step]).dim();
  if (const pb::Dim& dim = program_.dims(static_cast<int>(counter)); goes_on && dims_[counter] == dim.max()) {
    fail(ErrorKind::invalid, "the {} are more than the {} that the program has room for; build it with --max-trips",
         printable(program_.dims(static_cast<int>(taken.dim())).name()), dim.max() + 1);
  }
  set_dim(goes_on ? partners_[step] : step, dims_[counter] + 1);
  return stage_;
}

void Binder::set_dim(int step, int64_t value) {
  const uint32_t index = program_.plan().steps(step).dim();
  const pb::Dim& dim = program_.dims(static_cast<int>(index));
  if (value < dim.min() || value > dim.max()) fail_to_fit(dim.name());
  dims_[index] = value;
  stage_ = step + 1;
  evaluate_exprs(program_, dims_, values_);
  finish_stage();
}

void Binder::finish_stage() {
  check_requirements();
  if (stage_ < program_.plan().steps_size()) return;
  for (int i = 0; i < program_.outputs_size(); ++i) measure_output(i);
}

void Binder::match_names(std::span<const TensorView> given) {
  std::ranges::fill(given_, nullptr);
  for (const TensorView& tensor : given) {
    const auto found = input_by_name_.find(tensor.name);
    if (found == input_by_name_.end()) {
      std::vector<std::string> known;
      for (const pb::Tensor& input : program_.inputs()) known.push_back(input.name());
      fail(ErrorKind::invalid, "the model has no input {}{}; it takes {}", quote(tensor.name),
           did_you_mean(tensor.name, known), input_names());
    }
    if (given_[found->second] != nullptr) {
      fail(ErrorKind::invalid, "input {} is given twice; give it once", quote(tensor.name));
    }
    given_[found->second] = &tensor;
  }
  if (given.size() == given_.size()) return;
  std::string missing;
  for (int i = 0; i < program_.inputs_size(); ++i) {
    if (given_[i] != nullptr || is_state_[i]) continue;
    missing += fmt::format("{}input {} is missing; give it as {} {}", missing.empty() ? "" : "\n",
                           quote(program_.inputs(i).name()), name_of(static_cast<DType>(program_.inputs(i).dtype())),
                           expected_shape(i));
    if (trains(program_) && program_.inputs(i).name() == kLearningRateInput)
      missing += ", a number such as 0.001, with each step (--learning-rate on the command line)";
  }
  if (!missing.empty()) throw Error(ErrorKind::invalid, missing);
}

void Binder::check_type(int input) const {
  const pb::Tensor& expected = program_.inputs(input);
  const TensorView& tensor = *given_[input];
  const auto dtype = static_cast<DType>(expected.dtype());
  if (tensor.dtype != dtype) {
    fail(ErrorKind::invalid, "input {0} is {1}, and the model expects {2}; convert it to {2}", quote(tensor.name),
         name_of(tensor.dtype), name_of(dtype));
  }
  if (std::ssize(tensor.shape) != expected.shape_exprs_size()) {
    fail(ErrorKind::invalid, "input {} has shape {}, and the model expects {}; reshape it from rank {} to rank {}",
         quote(tensor.name), given_shape(input), expected_shape(input), tensor.shape.size(),
         expected.shape_exprs_size());
  }
}

void Binder::read_dims(int input) {
  const TensorView& tensor = *given_[input];
  for (int axis = 0; axis < std::ssize(tensor.shape); ++axis) {
    const pb::Expr& e = program_.exprs(static_cast<int>(program_.inputs(input).shape_exprs(axis)));
    if (e.op() != pb::Expr::DIM) continue;
    const pb::Dim& dim = program_.dims(static_cast<int>(e.a()));
    const int64_t size = tensor.shape[axis];
    if (size < 0)
      fail(ErrorKind::invalid, "input {} has a negative size in {}", quote(tensor.name), given_shape(input));
    const Source source = sources_[e.a()];
    if (source.input >= 0 && size != dims_[e.a()] && is_held_[input]) {
      fail(ErrorKind::invalid, "dim {} is {} in {} and {} in state {}; make them equal, or reset the context",
           quote(dim.name()), dims_[e.a()], quote(given_[source.input]->name), size, quote(tensor.name));
    }
    if (size > dim.max() && is_held_[input]) {
      fail(ErrorKind::invalid,
           "state {0} is full: {1} is {2}, and the program accepts {3}..{4}; reset the context, or build it with a "
           "wider --dim {1}",
           quote(tensor.name), printable(dim.name()), size, dim.min(), dim.max());
    }
    if (source.input >= 0 && size != dims_[e.a()]) {
      fail(ErrorKind::invalid, "dim {} is {} in axis {} of input {} and {} in axis {} of input {}; make them equal",
           quote(dim.name()), dims_[e.a()], source.axis, quote(given_[source.input]->name), size, axis,
           quote(tensor.name));
    }
    if (size < dim.min() || size > dim.max()) {
      // No range would take such a size.
      if (const int64_t unit = unit_of(program_, program_.inputs(input).shape_exprs(axis)); size % unit != 0) {
        fail(ErrorKind::invalid,
             "input {0} has shape {1}, so {2} is {3}, and the program splits it into {4} equal parts; its size must be "
             "a multiple of {4} in {5}..{6}",
             quote(tensor.name), given_shape(input), printable(dim.name()), size, unit, dim.min(), dim.max());
      }
      fail(ErrorKind::invalid,
           "input {0} has shape {1}, so {2} is {3}, and the program accepts {4}..{5}; build it with --dim {2}={6}..{7}",
           quote(tensor.name), given_shape(input), printable(dim.name()), size, dim.min(), dim.max(),
           std::min(size, dim.min()), std::max(size, dim.max()));
    }
    dims_[e.a()] = size;
    if (source.input < 0) sources_[e.a()] = {input, axis};
  }
}

// Fixed axes are checked before any dim is read, so that a transposed input is not reported as a dim out of range.
void Binder::check_axes(int input, bool fixed) const {
  const TensorView& tensor = *given_[input];
  for (int axis = 0; axis < std::ssize(tensor.shape); ++axis) {
    const uint32_t index = program_.inputs(input).shape_exprs(axis);
    const pb::Expr& e = program_.exprs(static_cast<int>(index));
    if (fixed != (e.op() == pb::Expr::CONSTANT)) continue;
    const int64_t size = fixed ? e.a() : values_[index];
    if (tensor.shape[axis] == size) continue;
    fail(ErrorKind::invalid, "input {} has shape {}, and the program expects {}; give axis {} size {}{}",
         quote(tensor.name), given_shape(input), expected_shape(input), axis, size, fixed ? "" : with_dims());
  }
}

void Binder::check_requirements() const {
  for (const pb::Check& check : program_.checks()) {
    if (stages_[check.value_expr()] != stage_ || values_[check.value_expr()] >= 0) continue;
    fail(ErrorKind::invalid, "the model cannot run{}: {}; use inputs of other sizes", with_dims(),
         printable(check.message()));
  }
}

void Binder::measure_input(int input) {
  const TensorView& tensor = *given_[input];
  const std::optional<uint64_t> bytes = tensor_bytes(tensor.dtype, tensor.shape);
  if (!bytes) fail(ErrorKind::invalid, "input {} has the impossible shape {}", quote(tensor.name), given_shape(input));
  if (*bytes > 0 && tensor.data == nullptr) fail(ErrorKind::invalid, "input {} has no data", quote(tensor.name));
  const uint64_t capacity = layout_.input(input).capacity;
  if (capacity > 0 && *bytes > capacity) fail_to_fit(tensor.name);
  inputs_[input] = {static_cast<const char*>(tensor.data), std::min(*bytes, capacity)};
}

void Binder::measure_output(int output) {
  const pb::Tensor& tensor = program_.outputs(output);
  shape_.clear();
  for (const uint32_t expr : tensor.shape_exprs()) shape_.push_back(values_[expr]);
  const std::optional<uint64_t> bytes = tensor_bytes(static_cast<DType>(tensor.dtype()), shape_);
  if (!bytes) {
    fail(ErrorKind::invalid, "the model cannot run{}: output {} would have an impossible shape; use other sizes",
         with_dims(), quote(tensor.name()));
  }
  if (is_state_output_[output]) return;
  if (*bytes > layout_.output(output).capacity) fail_to_fit(tensor.name());
  output_bytes_[output] = *bytes;
}

std::string Binder::input_names() const {
  std::string names;
  for (const pb::Tensor& input : program_.inputs()) names += (names.empty() ? "" : ", ") + quote(input.name());
  return names.empty() ? "none" : names;
}

std::string Binder::expected_shape(int input) const {
  std::string text;
  for (const uint32_t expr : program_.inputs(input).shape_exprs()) {
    text += (text.empty() ? "" : ", ") + printable(expr_text(program_, expr));
  }
  return "[" + text + "]";
}

std::string Binder::given_shape(int input) const {
  std::string text;
  for (const int64_t size : given_[input]->shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

std::string Binder::with_dims() const {
  std::string text;
  for (int i = 0; i < program_.dims_size() - program_.plan().steps_size() + stage_; ++i) {
    if (program_.dims(i).has_mesh_axis()) continue;
    text += fmt::format("{} {}={}", text.empty() ? " with" : ",", printable(program_.dims(i).name()), dims_[i]);
  }
  return text;
}

}  // namespace preheat
