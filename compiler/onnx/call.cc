#include "onnx/call.h"

#include <algorithm>

#include "onnx/elements.h"
#include "onnx/operators.h"
#include "onnx/value_range.h"

namespace preheat::importer {
namespace {

// A bound past this says too little to plan memory by.
constexpr double kGreatestMeasuredSize = 1 << 30;

// The graph's inputs whose values `node` needs.
std::vector<std::string> inputs_behind(const Graph& graph, NodeId node) {
  std::vector<bool> needed(graph.size());
  needed[node] = true;
  for (NodeId id = node; id >= 0; --id) {
    if (!needed[id]) continue;
    for (const NodeId operand : graph[id].operands) needed[operand] = true;
  }
  std::vector<std::string> names;
  for (const Port& input : graph.inputs) {
    if (needed[input.node]) names.push_back(input.name);
  }
  return names;
}

[[noreturn]] void fail_varies(std::string_view role) {
  fail(ErrorKind::invalid,
       "its {} must not vary with the dims in this way; give those dims one size, as --dim NAME=SIZE", role);
}

}  // namespace

Call::Call(const Lowering& lowering, const OnnxNode& node, std::vector<std::optional<Tensor>> inputs)
    : lowering_(lowering),
      node_(node),
      inputs_(std::move(inputs)),
      outputs_(node.outputs.size()),
      input_read_(inputs_.size()),
      attribute_read_(node.attributes.size()) {
  if (opset() < 6) ignore("consumed_inputs");  // a hint about memory that many operators once took
}

Tensor Call::input(int i) {
  require(has_input(i), fmt::format("input {} is required", i));
  input_read_[i] = true;
  return *inputs_[i];
}

Tensor Call::input_of_rank(int i, int least_rank) {
  const Tensor x = input(i);
  require(x.rank() >= least_rank, fmt::format("input {} needs {} or more axes, and has {}", i, least_rank, x.rank()));
  return x;
}

Tensor Call::input_of_shape(int i, const Shape& shape, std::string_view role) {
  const Tensor x = input(i);
  require(x.rank() == std::ssize(shape), fmt::format("its {} must have {} axes, not {}", role, shape.size(), x.rank()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    builder().require_equal(x.size(axis), shape[axis],
                            fmt::format("axis {} of its {} and the size needed", axis, role));
  }
  return x.view(shape, axis_vars(shape));
}

std::vector<Tensor> Call::inputs() {
  std::vector<Tensor> all = {input(0)};
  for (int i = 1; i < input_count(); ++i) all.push_back(input(i));
  return all;
}

const Known& Call::require_known(Tensor x, std::string_view role) {
  if (const Known* known = lowering_.known.find(x.id())) return *known;
  std::string flags;
  const auto inputs = inputs_behind(builder().graph(), x.id());
  for (const std::string& name : inputs) {
    flags += fmt::format(" --bind {}=FILE.npy", printable(name));
  }
  if (!flags.empty()) {
    throw UnboundInputs(fmt::format("its {} must be known when the model is built, but cannot be without the values of "
                                    "the model's inputs; freeze them with{}",
                                    role, flags),
                        {inputs.begin(), inputs.end()});
  }
  if (!builder().graph().dims.empty()) fail_varies(role);
  unsupported(fmt::format("working out its {} from a tensor of more than {} elements", role, kMostKnownElements));
}

std::optional<Expr> Call::known_or_measured(Tensor element, std::optional<Interval> enough) {
  if (const Known* known = lowering_.known.find(element.id())) return known->elements[0].integer();
  const ValueRange whole = range_of(element, lowering_.known);
  ValueRange range = whole;
  if (enough) {
    for (double* end : {&range.low, &range.high}) {
      *end = std::clamp(*end, static_cast<double>(enough->low), static_cast<double>(enough->high));
    }
  }
  if (!(-kGreatestMeasuredSize <= range.low && range.low <= range.high && range.high <= kGreatestMeasuredSize)) {
    return std::nullopt;
  }
  Tensor count = element.cast(DType::i64);
  if (range.low != whole.low || range.high != whole.high) count = clamp(count, range.low, range.high);
  if (range.low != 0) count = count - range.low;
  return measure_once(count, static_cast<int64_t>(range.high - range.low)) + static_cast<int64_t>(range.low);
}

std::vector<Expr> Call::sizes(Tensor x, std::string_view role, std::optional<Interval> enough) {
  require(!is_float(x.dtype()), fmt::format("its {} must have an integer type", role));
  std::vector<Expr> values;
  const std::optional<int64_t> count = product(x.shape()).as_constant();
  if (lowering_.known.find(x.id()) == nullptr && count && *count <= kMostKnownElements) {
    for (const Tensor element : separate_elements(x)) {
      const std::optional<Expr> value = known_or_measured(element, enough);
      if (!value) require_known(element, role);
      values.push_back(value.value());
    }
    return values;
  }
  for (const Element& element : require_known(x, role).elements) values.push_back(element.integer());
  return values;
}

Expr Call::size(Tensor x, std::string_view role, std::optional<Interval> enough) {
  const std::vector<Expr> values = sizes(x, role, enough);
  require(values.size() == 1, fmt::format("its {} must be one number", role));
  return values[0];
}

std::vector<int64_t> Call::integers(Tensor x, std::string_view role) {
  require_known(x, role);
  std::vector<int64_t> values;
  for (const Expr& value : sizes(x, role)) {
    if (!value.is_constant()) fail_varies(role);
    values.push_back(value.constant_term());
  }
  return values;
}

int64_t Call::integer(Tensor x, std::string_view role) {
  require_known(x, role);
  const Expr value = size(x, role);
  if (!value.is_constant()) fail_varies(role);
  return value.constant_term();
}

std::vector<double> Call::reals(Tensor x, std::string_view role) {
  std::vector<double> values;
  for (const Element& element : require_known(x.cast(DType::f64), role).elements) {
    if (!element.constant) fail_varies(role);
    values.push_back(element.constant->real());
  }
  return values;
}

std::optional<std::vector<Expr>> Call::sizes_if_known(Tensor x) {
  const Known* known = lowering_.known.find(x.id());
  if (known == nullptr || known->from_weights || is_float(x.dtype())) return std::nullopt;
  return sizes(x, "value");
}

std::optional<Scalar> Call::scalar_if_known(Tensor x, bool read_weights) {
  const Known* known = lowering_.known.find(x.id());
  if (known == nullptr || known->elements.size() != 1 || (known->from_weights && !read_weights)) return std::nullopt;
  return known->elements[0].constant;
}

bool Call::has_attribute(std::string_view name) const {
  return std::ranges::find(node_.attributes, name, &Attribute::name) != node_.attributes.end();
}

template <typename T>
T Call::attribute(std::string_view name, std::optional<T> fallback) {
  const auto found = std::ranges::find(node_.attributes, name, &Attribute::name);
  if (found == node_.attributes.end()) {
    require(fallback.has_value(), fmt::format("attribute '{}' is required", name));
    return std::move(*fallback);
  }
  ignore(name);
  require(std::holds_alternative<T>(found->value), fmt::format("attribute '{}' has the wrong type", name));
  return std::get<T>(found->value);
}

int64_t Call::int_attribute(std::string_view name, std::optional<int64_t> fallback) {
  return attribute(name, fallback);
}

double Call::float_attribute(std::string_view name, std::optional<double> fallback) {
  return attribute(name, fallback);
}

std::string Call::string_attribute(std::string_view name, std::optional<std::string> fallback) {
  return attribute(name, std::move(fallback));
}

std::string Call::choice(std::string_view name, std::initializer_list<std::string_view> supported) {
  std::string value = string_attribute(name, std::string(*supported.begin()));
  if (std::ranges::count(supported, value) == 0) unsupported(fmt::format("{}={}", name, quote(value)));
  return value;
}

std::vector<int64_t> Call::ints_attribute(std::string_view name, std::optional<std::vector<int64_t>> fallback) {
  return attribute(name, std::move(fallback));
}

std::vector<double> Call::floats_attribute(std::string_view name, std::optional<std::vector<double>> fallback) {
  return attribute(name, std::move(fallback));
}

std::vector<std::string> Call::strings_attribute(std::string_view name, std::vector<std::string> fallback) {
  return attribute<std::vector<std::string>>(name, std::move(fallback));
}

std::vector<Tensor> Call::lower_subgraph(std::string_view name, const std::vector<Tensor>& inputs) {
  return lowering_.lower_subgraph(*attribute<Subgraph>(name, std::nullopt), inputs);
}

Array Call::tensor_attribute(std::string_view name) {
  return load_tensor(attribute<StoredTensor>(name, {}), lowering_.read_external);
}

int64_t Call::positive_attribute(std::string_view name, std::optional<int64_t> fallback) {
  const int64_t value = int_attribute(name, fallback);
  require(value > 0, fmt::format("its {} must be positive", name));
  return value;
}

void Call::ignore(std::string_view name) {
  const auto found = std::ranges::find(node_.attributes, name, &Attribute::name);
  if (found != node_.attributes.end()) attribute_read_[found - node_.attributes.begin()] = true;
}

std::optional<std::vector<Expr>> Call::moved_list(std::string_view name, int64_t opset, int i,
                                                  std::optional<Interval> enough) {
  if (this->opset() >= opset) return has_input(i) ? std::optional(sizes(input(i), name, enough)) : std::nullopt;
  if (!has_attribute(name)) return std::nullopt;
  const std::vector<int64_t> values = ints_attribute(name);
  return std::vector<Expr>(values.begin(), values.end());
}

std::optional<std::vector<int>> Call::moved_axes(int64_t opset, int i, int rank) {
  if (this->opset() >= opset ? !has_input(i) : !has_attribute("axes")) return std::nullopt;
  return axes_in(this->opset() >= opset ? integers(input(i), "axes") : ints_attribute("axes"), rank);
}

int Call::axis_attribute(int rank, std::optional<int64_t> fallback) {
  return axis_in(int_attribute("axis", fallback), rank);
}

void Call::set_output(int i, Tensor value) {
  if (i < output_count()) outputs_[i] = value;
}

Tensor Call::lower_as(std::string_view name, std::vector<std::optional<Tensor>> inputs) {
  Call inner(lowering_, node_, std::move(inputs));
  inner.attribute_read_ = attribute_read_;
  const Tensor result = find_operator(name)->lower(inner);
  attribute_read_ = std::move(inner.attribute_read_);
  return result;
}

void Call::refuse_unread() const {
  for (size_t i = 0; i < attribute_read_.size(); ++i) {
    if (!attribute_read_[i]) unsupported(fmt::format("attribute {}", quote(node_.attributes[i].name)));
  }
  for (int i = 0; i < input_count(); ++i) {
    if (has_input(i) && !input_read_[i]) unsupported(fmt::format("input {} ({})", i, quote(node_.inputs[i])));
  }
}

void unsupported(std::string_view what) {
  fail(ErrorKind::invalid, "{} is not supported; export the model without it (docs/onnx.md lists what imports)", what);
}

void require(bool condition, std::string_view rule) {
  if (!condition) fail(ErrorKind::invalid, "{}; the model is invalid, so export it again", rule);
}

int axis_in(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, fmt::format("axis {} does not exist in a tensor of rank {}", axis, rank));
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> axes_in(const std::vector<int64_t>& axes, int rank) {
  limit_rank(rank);
  std::vector<int> result;
  for (const int64_t axis : axes) {
    result.push_back(axis_in(axis, rank));
    require(std::ranges::count(result, result.back()) == 1, fmt::format("axis {} is named twice", axis));
  }
  return result;
}

}  // namespace preheat::importer
