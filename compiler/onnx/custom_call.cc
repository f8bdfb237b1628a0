#include "onnx/custom_call.h"

#include <algorithm>

#include "ir/formula.h"
#include "onnx/custom_source.h"

namespace preheat::importer {
namespace {

constexpr size_t kMostSizes = 256;

bool is_group(std::string_view axis) { return axis.starts_with("..."); }

// Matches a node to its spec: the inputs give the names in the shapes their values, and the outputs follow.
class CustomLowering {
 public:
  CustomLowering(Call& call, const CustomSpec& spec) : call_(call), builder_(call.builder()), spec_(spec) {}

  Tensor run() {
    require(call_.input_count() == std::ssize(spec_.inputs) && call_.output_count() <= std::ssize(spec_.outputs),
            fmt::format("its spec has {} inputs and {} outputs", spec_.inputs.size(), spec_.outputs.size()));
    for (const CustomSpec::Attribute& attribute : spec_.attributes) read_attribute(attribute);
    for (int i = 0; i < call_.input_count(); ++i) match(spec_.inputs[i], call_.input(i));
    for (const auto& [formula, size] : to_check_) {
      builder_.require_equal(size, value_of(formula), fmt::format("an axis and its spec's {}", quote(formula)));
    }
    require(sizes_.size() <= kMostSizes, fmt::format("its spec names more than {} sizes", kMostSizes));

    std::vector<NodeId> operands;
    for (size_t i = 0; i < spec_.inputs.size(); ++i) {
      if (std::ranges::count(spec_.outputs, i, &CustomSpec::Port::in_place) > 0) continue;
      operands.push_back(call_.input(static_cast<int>(i)).id());
      arguments_.pointers.push_back({spec_.inputs[i].name, builder_.dtype(operands.back())});
    }
    for (const CustomSpec::Port& output : spec_.outputs) {
      operands.push_back(make_buffer(output));
      arguments_.pointers.push_back({output.name, builder_.dtype(operands.back()), true});
    }
    const NodeId kernel = builder_.add({.op = Op::custom, .operands = operands, .custom = describe()});

    std::vector<Tensor> results;
    for (const NodeId buffer : std::span(operands).last(spec_.outputs.size())) {
      results.emplace_back(builder_, builder_.add({.op = Op::alias,
                                                   .dtype = builder_.dtype(buffer),
                                                   .shape = builder_.shape(buffer),
                                                   .operands = {buffer, kernel},
                                                   .in_place = true}));
    }
    for (int i = 1; i < call_.output_count(); ++i) call_.set_output(i, results[i]);
    return results[0];
  }

 private:
  void read_attribute(const CustomSpec::Attribute& attribute) {
    const auto read = [&]<typename T>(const T& fallback) -> AttributeValue {
      const std::optional<T> optional = attribute.is_required ? std::nullopt : std::optional(fallback);
      if constexpr (std::is_same_v<T, int64_t>) return call_.int_attribute(attribute.name, optional);
      if constexpr (std::is_same_v<T, double>) return call_.float_attribute(attribute.name, optional);
      if constexpr (std::is_same_v<T, std::string>) return call_.string_attribute(attribute.name, optional);
      if constexpr (std::is_same_v<T, std::vector<int64_t>>) return call_.ints_attribute(attribute.name, optional);
      if constexpr (std::is_same_v<T, std::vector<double>>) return call_.floats_attribute(attribute.name, optional);
    };
    const AttributeValue value = std::visit(read, attribute.value);
    if (const auto* number = std::get_if<int64_t>(&value)) names_[attribute.name] = *number;
    arguments_.attributes.emplace_back(attribute.name, value);
  }

  void match_dtype(const CustomSpec::Port& port, DType given) {
    const auto variable = spec_.types.find(port.dtype);
    const bool fits = variable == spec_.types.end()
                          ? name_of(given) == port.dtype
                          : std::ranges::count(variable->second, given) > 0 &&
                                arguments_.types.emplace(port.dtype, given).first->second == given;
    require(fits,
            fmt::format("input {} is {}, which its spec's {} does not allow", port.name, name_of(given), port.dtype));
  }

  void add_size(const std::string& name, const Expr& value) {
    names_[name] = value;
    arguments_.sizes.push_back(name);
    sizes_.push_back(value);
  }

  void match_group(const std::string& name, const Shape& axes) {
    const auto [group, is_new] = groups_.emplace(name, axes);
    if (is_new) return add_size(name, product(axes));
    require(group->second.size() == axes.size(), fmt::format("its spec's ...{} must be equally many axes", name));
    for (size_t axis = 0; axis < axes.size(); ++axis)
      builder_.require_equal(axes[axis], group->second[axis], "the axes of its spec's ..." + name);
  }

  void match(const CustomSpec::Port& port, Tensor x) {
    match_dtype(port, x.dtype());
    const Shape shape = x.shape();
    const int64_t in_group = x.rank() - std::ssize(port.shape) + 1;
    require(std::ranges::any_of(port.shape, is_group) ? in_group >= 0 : in_group == 1,
            fmt::format("input {} has rank {}, which its spec does not allow", port.name, x.rank()));
    auto next = shape.begin();
    for (const std::string& axis : port.shape) {
      if (is_group(axis)) {
        match_group(axis.substr(3), {next, next + in_group});
        next += in_group;
      } else if (is_identifier(axis) && !names_.contains(axis)) {
        add_size(axis, *next++);
      } else {
        to_check_.emplace_back(axis, *next++);
      }
    }
  }

  Expr value_of(const std::string& formula) const {
    try {
      return parse_formula(formula, [&](std::string_view name) {
        const auto found = names_.find(std::string(name));
        return found == names_.end() ? std::nullopt : std::optional(found->second);
      });
    } catch (const Error& error) {
      fail(error.kind(), "in its spec's formula {}, {}", quote(formula), error.what());
    }
  }

  NodeId make_buffer(const CustomSpec::Port& output) {
    if (output.in_place) return builder_.copy(call_.input(static_cast<int>(*output.in_place)).id());
    Shape shape;
    for (const std::string& axis : output.shape) {
      if (!is_group(axis)) {
        shape.push_back(value_of(axis));
        continue;
      }
      const auto group = groups_.find(axis.substr(3));
      require(group != groups_.end(), fmt::format("no input of its spec has {}", axis));
      shape.insert(shape.end(), group->second.begin(), group->second.end());
    }
    const std::optional<DType> dtype = dtype_from_name(output.dtype);
    require(dtype || arguments_.types.contains(output.dtype), fmt::format("no input of its spec is {}", output.dtype));
    return builder_.variable(dtype ? *dtype : arguments_.types.at(output.dtype), std::move(shape));
  }

  std::shared_ptr<const CustomCall> describe() const {
    const auto code_for = [&](const CustomSpec::Code& code, DeviceKind device) {
      return CustomCall::Code{custom_source(spec_, arguments_, device), value_of(code.tasks), code.threads};
    };
    return std::make_shared<const CustomCall>(CustomCall{spec_.name, static_cast<int>(spec_.outputs.size()), sizes_,
                                                         code_for(spec_.c, DeviceKind::cpu),
                                                         code_for(spec_.cuda, DeviceKind::cuda)});
  }

  Call& call_;
  Builder& builder_;
  const CustomSpec& spec_;
  CustomArguments arguments_;
  std::vector<Expr> sizes_;            // the values of arguments_.sizes
  std::map<std::string, Expr> names_;  // the sizes and the integer attributes
  std::map<std::string, Shape> groups_;
  std::vector<std::pair<std::string, Expr>> to_check_;  // once every name has its value
};

}  // namespace

Tensor call_custom(Call& call, const CustomSpec& spec) { return CustomLowering(call, spec).run(); }

}  // namespace preheat::importer
