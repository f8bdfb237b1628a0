#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/suggest.h"
#include "build/model_queries.h"
#include "training/settings.h"

namespace preheat {
namespace {

using Axes = std::vector<std::string>;

const TensorView* find_input(std::span<const TensorView> inputs, const std::string& name) {
  const auto found = std::ranges::find(inputs, name, &TensorView::name);
  return found == inputs.end() ? nullptr : &*found;
}

// With those that training adds, whose shapes follow from the model's and so decide no dim.
std::vector<DeclaredInput> all_inputs(std::vector<DeclaredInput> inputs, const ProgramOptions& options) {
  if (options.training.empty()) return inputs;
  const training::Loss loss = training::parse_settings(options.training).loss;
  for (const std::string& name : {loss.target, std::string(training::kLearningRate)}) {
    if (!name.empty() && std::ranges::count(inputs, name, &DeclaredInput::name) == 0) inputs.push_back({name});
  }
  return inputs;
}

void check_names(const std::vector<DeclaredInput>& declared, const ProgramOptions& options,
                 const std::set<std::string>& states, std::span<const TensorView> inputs) {
  std::string names;
  std::vector<std::string> known;
  for (const DeclaredInput& input : declared)
    names += (names.empty() ? "" : ", ") + quote(known.emplace_back(input.name));
  for (const TensorView& tensor : inputs) {
    if (std::ranges::count(declared, tensor.name, &DeclaredInput::name) != 0) continue;
    fail(ErrorKind::invalid, "the model has no input {}{}; its inputs are {}", quote(tensor.name),
         did_you_mean(tensor.name, known), names.empty() ? "none" : names);
  }
  for (const DeclaredInput& input : declared) {
    if (find_input(inputs, input.name) != nullptr || options.bindings.contains(input.name) ||
        states.contains(input.name))
      continue;
    if (!options.training.empty() && input.name == training::kLearningRate)
      fail(ErrorKind::invalid, "the input {} is missing; give it as in --learning-rate 0.001", quote(input.name));
    fail(ErrorKind::invalid, "the input {} is missing; give each of {}", quote(input.name), names);
  }
}

// Reads the dims' sizes from the inputs, and gives a shape to each input that has axes without a name.
class Fitter {
 public:
  Fitter(const SourceModel& model, const ProgramOptions& given, std::span<const TensorView> inputs)
      : model_(model),
        declared_(model.onnx().inputs()),
        states_(model.onnx().state_inputs(given.states)),
        given_(given),
        inputs_(inputs) {}

  ProgramOptions run() {
    check_names(all_inputs(declared_, given_), given_, states_, inputs_);
    ProgramOptions options = bind_what_decides_shapes();
    widen_dims(options);
    return options;
  }

 private:
  ProgramOptions with_exact_sizes() const {
    ProgramOptions options = given_;
    std::map<std::string, const TensorView*> sized_by;
    for (const DeclaredInput& input : declared_) {
      if (options.bindings.contains(input.name) || find_input(inputs_, input.name) == nullptr) continue;
      const TensorView& tensor = *find_input(inputs_, input.name);
      const Axes axes = complete_axes(input, tensor, options);
      for (size_t axis = 0; axis < axes.size(); ++axis) {
        if (parse_size(axes[axis])) continue;
        const std::string& dim = axes[axis];
        const int64_t size = tensor.shape[axis];
        const Range range = options.dims.emplace(dim, Range{size, size}).first->second;
        const TensorView* first = sized_by.emplace(dim, &tensor).first->second;
        if (size >= range.min && size <= range.max) continue;
        if (given_.dims.contains(dim)) {
          fail(ErrorKind::invalid, "input {} has {} = {}, outside the range {}; widen the range with --dim",
               quote(tensor.name), printable(dim), size, describe_range(range));
        }
        fail(ErrorKind::invalid, "the dim {} is {} in input {} but {} in input {}; give it one size", quote(dim),
             range.min, quote(first->name), size, quote(tensor.name));
      }
    }
    for (const std::string& dim : dims_of_states_alone(options)) {
      if (given_.dims.contains(dim)) continue;
      Range& range = options.dims[dim];
      range = {0, std::max<int64_t>(range.max, 1)};  // it starts empty, and grows
    }
    return options;
  }

  std::set<std::string> dims_of_states_alone(const ProgramOptions& options) const {
    std::set<std::string> dims;
    for (const bool of_state : {true, false}) {
      for (const DeclaredInput& input : declared_) {
        if (states_.contains(input.name) != of_state) continue;
        const auto replaced = options.shapes.find(input.name);
        for (const std::string& axis :
             replaced != options.shapes.end() ? replaced->second : input.shape.value_or(Axes())) {
          if (of_state && !axis.empty() && !parse_size(axis)) dims.insert(axis);
          if (!of_state) dims.erase(axis);
        }
      }
    }
    return dims;
  }

  static Axes complete_axes(const DeclaredInput& input, const TensorView& tensor, ProgramOptions& options) {
    const auto replaced = options.shapes.find(input.name);
    const Axes declared =
        replaced != options.shapes.end() ? replaced->second : input.shape.value_or(Axes(tensor.shape.size()));
    // A type that Preheat lacks is for the importer to refuse.
    bool fits = (!dtype_from_name(input.dtype) || input.dtype == name_of(tensor.dtype)) &&
                declared.size() == tensor.shape.size();
    Axes axes = declared;
    for (size_t axis = 0; fits && axis < axes.size(); ++axis) {
      if (axes[axis].empty()) axes[axis] = std::to_string(tensor.shape[axis]);
      fits = parse_size(axes[axis]).value_or(tensor.shape[axis]) == tensor.shape[axis];
    }
    if (!fits) {
      fail(ErrorKind::invalid, "input {} must be {} {}, but {} {} was given; convert or reshape it", quote(input.name),
           input.dtype, describe_axes(declared), name_of(tensor.dtype), describe_sizes(tensor.shape));
    }
    if (axes != declared || !input.shape) options.shapes[input.name] = axes;
    return axes;
  }

  ProgramOptions bind_what_decides_shapes() {
    while (true) {
      const ProgramOptions options = with_exact_sizes();
      try {
        model_.try_import(options);
        return options;
      } catch (const UnboundInputs& error) {
        const size_t bound_before = given_.bindings.size();
        for (const std::string& name : error.inputs) {
          if (!states_.contains(name)) given_.bindings.emplace(name, *find_input(inputs_, name));
        }
        if (given_.bindings.size() == bound_before) throw;
      }
    }
  }

  // So that nearby sizes hit, each dim that was given no range gets 1 up to a power of two, if the model allows.
  void widen_dims(ProgramOptions& options) const {
    std::map<std::string, Range> wide;
    for (const auto& [dim, range] : options.dims) {
      const Range wider = {std::min<int64_t>(range.min, 1), static_cast<int64_t>(std::bit_ceil<uint64_t>(range.max))};
      if (!given_.dims.contains(dim) && wider != range) wide[dim] = wider;
    }
    if (wide.empty() || try_ranges(options, wide) || wide.size() == 1) return;
    for (const auto& one : wide) try_ranges(options, {one});
  }

  bool try_ranges(ProgramOptions& options, const std::map<std::string, Range>& ranges) const {
    ProgramOptions trial = options;
    for (const auto& [dim, range] : ranges) trial.dims[dim] = range;
    try {
      model_.try_import(trial);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid) throw;
      return false;
    }
    options = std::move(trial);
    return true;
  }

  const SourceModel& model_;
  const std::vector<DeclaredInput> declared_;
  const std::set<std::string> states_;
  ProgramOptions given_;
  std::span<const TensorView> inputs_;
};

}  // namespace

ProgramOptions fit_to_inputs(const SourceModel& model, const ProgramOptions& options,
                             std::span<const TensorView> inputs) {
  return Fitter(model, options, inputs).run();
}

}  // namespace preheat
