#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <map>
#include <random>

#include "base/error.h"
#include "ir/formula.h"
#include "ir/text.h"

namespace preheat {
namespace {

// Reads one line at a time into a graph.
class Parser {
 public:
  Graph parse(std::string_view text) && {
    while (!text.empty()) {
      line_ = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(text.size(), line_.size() + 1));
      rest_ = line_.substr(0, line_.find('#'));
      if (!at_end()) statement();
      if (!at_end()) expected("the end of the line");
    }
    return std::move(graph_);
  }

 private:
  [[noreturn]] void expected(std::string_view what) const {
    fail(ErrorKind::invalid, "expected {} at {} in {}", what, quote(rest_), quote(line_));
  }

  bool at_end() {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(' ')));
    return rest_.empty();
  }

  bool accept(std::string_view token) {
    if (at_end() || !rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) expected(quote(token));
  }

  std::string take(size_t length) {
    std::string taken(rest_.substr(0, length));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string word() {
    at_end();
    const auto* end = std::ranges::find_if(rest_, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; });
    if (end == rest_.begin()) expected("a name or a number");
    return take(end - rest_.begin());
  }

  std::string quoted() {
    expect("'");
    std::string name = take(rest_.find('\''));
    expect("'");
    return name;
  }

  Op op() {
    const auto found = op_from_name(word());
    if (!found) expected("a primitive");
    return *found;
  }

  NodeId operand() {
    const auto found = names_.find(word());
    if (found == names_.end()) expected("a value defined earlier");
    return found->second;
  }

  int port(const std::vector<Port>& ports) {
    const auto found = std::ranges::find(ports, quoted(), &Port::name);
    if (found == ports.end()) expected("an input or output named earlier");
    return static_cast<int>(found - ports.begin());
  }

  Scalar scalar(DType dtype) {
    const std::string text = take(rest_.find_first_of(",)"));
    return is_float(dtype) ? Scalar::of(dtype, std::strtod(text.c_str(), nullptr))
                           : Scalar::from_integer(std::strtoll(text.c_str(), nullptr, 10));
  }

  std::optional<Expr> symbol(std::string_view name) const {
    const auto dim = std::ranges::find(graph_.dims, name, &Dim::name);
    if (dim != graph_.dims.end()) return Expr::dim(static_cast<int>(dim - graph_.dims.begin()), dim->range);
    for (size_t axis = 0; axis < vars_.size(); ++axis) {
      if (name == fmt::format("i{}", axis)) return vars_[axis];
    }
    return std::nullopt;
  }

  Expr expr() {
    return take_formula(rest_, [&](std::string_view name) { return symbol(name); });
  }

  std::vector<Expr> exprs(std::string_view close) {
    std::vector<Expr> list;
    while (!accept(close)) {
      if (!list.empty()) expect(",");
      list.push_back(expr());
    }
    return list;
  }

  void attribute(Node& node, std::vector<Scalar>& values) {
    const std::string name = word();
    expect("(");
    if (name == "value" || name == "values") {
      do values.push_back(scalar(node.dtype));
      while (accept(","));
      if (name == "value") node.value = values[0];
      return expect(")");
    }
    if (name == "combine") {
      node.combine = op();
      return expect(")");
    }
    const std::vector<Expr> list = exprs(")");
    if (name == "index") {
      node.index = list;
    } else if (name == "guards") {
      node.guards = list;
    } else if (name == "axes") {
      for (const Expr& axis : list) node.axes.push_back(static_cast<int>(axis.constant_term()));
    } else if (name == "window") {
      node.windows.push_back({list.at(0).constant_term(), list.at(1).constant_term(), list.at(2)});
    } else if (name == "when") {
      node.condition = list.at(0);
    } else if (name == "in_place") {
      node.in_place = true;
    } else if (name == "tag") {
      node.tag = list.at(0).constant_term();
    } else if (name == "groups") {
      node.groups = list.at(0).constant_term();
    } else {
      expected("a known attribute");
    }
  }

  void node() {
    const std::string name = word();
    expect("=");
    Node node{.op = op()};
    const auto dtype = dtype_from_name(word());
    if (!dtype) expected("a dtype");
    node.dtype = *dtype;
    expect("[");
    node.shape = exprs("]");
    vars_ = axis_vars(node.shape);
    if (node.op == Op::input) graph_.inputs.push_back({quoted(), graph_.size()});
    while (accept("%")) node.operands.push_back(operand());
    std::vector<Scalar> values;
    while (!at_end()) attribute(node, values);
    node.in_place |= node.op == Op::update || node.op == Op::alias;
    if (is_host_step(node.op)) graph_.dims.at(node.axes.at(0)).is_set_by_step = true;

    if (node.op == Op::weight || node.op == Op::table) {
      std::vector<int64_t> sizes;
      for (const Expr& extent : node.shape) sizes.push_back(extent.constant_term());
      while (node.op == Op::weight && std::ssize(values) < product(node.shape).constant_term()) {
        values.push_back(Scalar::of(node.dtype, static_cast<double>(random_() % 2001) / 1000 - 1));
      }
      if (product(node.shape) != std::ssize(values)) expected("one value for each element");
      node.data = std::make_shared<const Array>(Array::from_scalars(node.dtype, sizes, values));
    }
    names_[name] = graph_.add(std::move(node));
  }

  void statement() {
    if (accept("%")) return node();
    if (accept("dim ")) {
      Dim& dim = graph_.dims.emplace_back(Dim{.name = word()});
      dim.range.low = expr().constant_term();
      expect("..");
      dim.range.high = expr().constant_term();
      if (accept("coordinate(")) dim.mesh_axis = static_cast<int>(exprs(")").at(0).constant_term());
    } else if (accept("mesh ")) {
      MeshAxis& axis = graph_.mesh.axes.emplace_back(MeshAxis{.name = word()});
      axis.size = static_cast<int>(expr().constant_term());
      axis.is_stages = accept("stages");
    } else if (accept("check ")) {
      graph_.checks.push_back({expr(), "a check on the dims failed"});
    } else if (accept("state ")) {
      const int output = port(graph_.outputs);
      graph_.states.push_back({.input = port(graph_.inputs), .output = output});
    } else {
      expect("output");
      Port& output = graph_.outputs.emplace_back(Port{.name = quoted()});
      expect("%");
      output.node = operand();
    }
  }

  Graph graph_;
  std::map<std::string, NodeId> names_;
  std::vector<Expr> vars_;
  std::mt19937 random_;
  std::string_view line_;
  std::string_view rest_;
};

}  // namespace

Graph parse_graph(std::string_view text) { return Parser().parse(text); }

}  // namespace preheat
