#include "onnx/signature.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/error.h"
#include "base/suggest.h"
#include "onnx/tensor.h"

namespace preheat::importer {
namespace {

using AxisTexts = std::vector<std::string>;

std::optional<int64_t> fixed_size(const std::string& axis) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(axis.data(), axis.data() + axis.size(), size);
  return error == std::errc() && end == axis.data() + axis.size() && size >= 0 ? std::optional(size) : std::nullopt;
}

template <typename Names>
std::string list_names(const Names& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + quote(name);
  return text.empty() ? "none" : text;
}

// As one word of a shell command.
std::string shell_word(const std::string& text) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_.=:/-").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(text, plain)) return text;
  std::string word = "'";
  for (const char c : printable(text)) word += c == '\'' ? "'\\''" : std::string(1, c);
  return word + "'";
}

std::optional<AxisTexts> axes_of(const DeclaredInput& input, const ImportOptions& options) {
  const auto replaced = options.shapes.find(input.name);
  return replaced == options.shapes.end() ? input.shape : replaced->second;
}

void refuse_unknown_names(const ModelFile& model, const ImportOptions& options) {
  std::set<std::string> inputs;
  std::set<std::string> dims;
  for (const DeclaredInput& input : model.inputs) {
    inputs.insert(input.name);
    for (const AxisTexts& axes : {input.shape.value_or(AxisTexts()), axes_of(input, options).value_or(AxisTexts())}) {
      for (const std::string& axis : axes) {
        if (!axis.empty() && !fixed_size(axis)) dims.insert(axis);
      }
    }
  }
  const auto require_known = [](const auto& given, const std::set<std::string>& known, const char* flag,
                                const char* noun) {
    for (const auto& [name, value] : given) {
      if (known.contains(name)) continue;
      fail(ErrorKind::invalid, "{} names {}, but the model has no such {}{}; it has {}", flag, quote(name), noun,
           did_you_mean(name, std::vector(known.begin(), known.end())), list_names(known));
    }
  };
  require_known(options.dims, dims, "--dim", "dim");
  require_known(options.shapes, inputs, "--shape", "input");
  require_known(options.bindings, inputs, "--bind", "input");
}

// Names every dim that lacks a range and every input that lacks a shape, with the flags that would do.
void refuse_open_sizes(const ModelFile& model, const ImportOptions& options) {
  std::vector<std::string> dims;
  std::set<std::string> named;
  std::vector<std::string> inputs;
  std::string dim_flags;
  std::string shape_flags;
  for (const DeclaredInput& input : model.inputs) {
    if (options.bindings.contains(input.name)) continue;
    const std::optional<AxisTexts> axes = axes_of(input, options);
    std::string pattern;
    for (const std::string& axis : axes.value_or(AxisTexts(2))) {
      pattern += (pattern.empty() ? "" : "x") + (axis.empty() ? "SIZE" : axis);
      if (axis.empty() || fixed_size(axis) || options.dims.contains(axis) || !named.insert(axis).second) continue;
      dims.push_back(axis);
      dim_flags += " --dim " + shell_word(axis + "=MIN..MAX");
    }
    if (axes && std::ranges::count(*axes, "") == 0) continue;
    inputs.push_back(input.name);
    shape_flags += " --shape " + shell_word(input.name + "=" + pattern);
  }
  std::string message;
  if (!dims.empty()) {
    message = fmt::format("these dims have no range: {}. Give each its least and greatest size, or one size:\n {}",
                          list_names(dims), dim_flags);
  }
  if (!inputs.empty()) {
    message += fmt::format(
        "{}these inputs have axes with neither a size nor a name: {}. Give each axis a size, or a name and a --dim:\n "
        "{}",
        message.empty() ? "" : "\n", list_names(inputs), shape_flags);
  }
  if (!message.empty()) fail(ErrorKind::invalid, "{}", message);
}

void verify_binding(const DeclaredInput& input, const std::optional<AxisTexts>& axes, const Array& value) {
  bool fits = name_of(value.dtype) == input.dtype && (!axes || axes->size() == value.shape.size());
  std::string declared;
  for (size_t axis = 0; axes && axis < axes->size(); ++axis) {
    fits = fits && fixed_size((*axes)[axis]).value_or(value.shape[axis]) == value.shape[axis];
    declared += (axis == 0 ? "" : ", ") + printable((*axes)[axis]);
  }
  if (fits) return;
  fail(ErrorKind::invalid, "--bind gives input {} a value of {}{}; the model needs {}[{}]", quote(input.name),
       name_of(value.dtype), to_string(Shape(value.shape.begin(), value.shape.end())), input.dtype, declared);
}

}  // namespace

std::vector<NodeId> declare_inputs(const ModelFile& model, const ImportOptions& options, Builder& builder) {
  for (const DeclaredInput& input : model.inputs) {
    if (const auto axes = axes_of(input, options)) limit_rank(axes->size(), "input " + quote(input.name));
    if (dtype_from_name(input.dtype)) continue;
    fail(ErrorKind::invalid, "input {} is a {} value, which is not supported; export the model with numeric inputs",
         quote(input.name), input.dtype);
  }
  refuse_unknown_names(model, options);
  refuse_open_sizes(model, options);

  std::map<std::string, Expr> dims;
  const auto size_of_axis = [&](const std::string& axis) -> Expr {
    if (const auto size = fixed_size(axis)) return *size;
    if (!dims.contains(axis)) dims[axis] = builder.dim(axis, options.dims.at(axis));
    return dims[axis];
  };
  std::vector<NodeId> nodes;
  for (const DeclaredInput& input : model.inputs) {
    const std::optional<AxisTexts> axes = axes_of(input, options);
    if (const auto bound = options.bindings.find(input.name); bound != options.bindings.end()) {
      verify_binding(input, axes, bound->second);
      nodes.push_back(constant(builder, bound->second).id());
      continue;
    }
    Shape shape;
    for (const std::string& axis : *axes) shape.push_back(size_of_axis(axis));
    nodes.push_back(builder.input(input.name, *dtype_from_name(input.dtype), std::move(shape)));
  }
  return nodes;
}

}  // namespace preheat::importer
