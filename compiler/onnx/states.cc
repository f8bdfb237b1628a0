#include "onnx/states.h"

#include <algorithm>

#include "base/error.h"

namespace preheat::importer {
namespace {

constexpr size_t kNamesShown = 6;

std::vector<std::string_view> split_at_stars(std::string_view pattern) {
  std::vector<std::string_view> parts;
  for (size_t star = 0; star != std::string_view::npos; pattern.remove_prefix(star + 1)) {
    star = pattern.find('*');
    parts.push_back(pattern.substr(0, star));
  }
  return parts;
}

// The name that `to` gives for one that matches `from`. Each * but the last takes as little as it can.
std::optional<std::string> translate(std::string_view name, std::string_view from, std::string_view to) {
  const std::vector<std::string_view> wanted = split_at_stars(from);
  const std::vector<std::string_view> given = split_at_stars(to);
  if (!name.starts_with(wanted[0])) return std::nullopt;
  name.remove_prefix(wanted[0].size());
  std::string result(given[0]);
  for (size_t i = 1; i < wanted.size(); ++i) {
    const size_t at = i + 1 < wanted.size() ? name.find(wanted[i]) : name.rfind(wanted[i]);
    if (at == std::string_view::npos) return std::nullopt;
    (result += name.substr(0, at)) += given[i];
    name.remove_prefix(at + wanted[i].size());
  }
  return name.empty() ? std::optional(result) : std::nullopt;
}

std::string list_some(const std::vector<std::string>& names) {
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kNamesShown); ++i) text += (i == 0 ? "" : ", ") + quote(names[i]);
  return names.empty() ? "none" : names.size() > kNamesShown ? text + " and more" : text;
}

int index_of(const std::vector<Port>& ports, const std::string& name) {
  return static_cast<int>(std::ranges::find(ports, name, &Port::name) - ports.begin());
}

}  // namespace

Ties match_states(const ModelFile& model, const std::map<std::string, std::string>& patterns) {
  std::vector<std::string> inputs;
  for (const DeclaredInput& input : model.inputs) inputs.push_back(input.name);
  for (const auto& [from, to] : patterns) {
    const std::string flag = quote(from + "=" + to);
    if (std::ranges::count(from, '*') != std::ranges::count(to, '*'))
      fail(ErrorKind::invalid, "--state {} must have as many * on each side", flag);
    const auto matches = [&, &from = from, &to = to](const std::string& name) {
      return translate(name, from, to).has_value();
    };
    if (std::ranges::any_of(model.outputs, matches)) continue;
    fail(ErrorKind::invalid, "--state {} matches no output; write it as OUTPUT=INPUT. The outputs are {}", flag,
         list_some(model.outputs));
  }
  Ties ties;
  for (const std::string& output : model.outputs) {
    for (const auto& [from, to] : patterns) {
      const std::optional<std::string> input = translate(output, from, to);
      if (!input) continue;
      if (std::ranges::count(inputs, *input) == 0) {
        fail(ErrorKind::invalid, "--state ties output {} to input {}, which the model lacks; its inputs are {}",
             quote(output), quote(*input), list_some(inputs));
      }
      const auto other =
          std::ranges::find_if(ties, [&](const Tie& tie) { return tie.output == output || tie.input == *input; });
      if (other == ties.end()) {
        ties.push_back({output, *input});
      } else if (other->output != output || other->input != *input) {
        fail(ErrorKind::invalid, "--state ties {} to {}, and {} to {}; keep one", quote(other->output),
             quote(other->input), quote(output), quote(*input));
      }
    }
  }
  return ties;
}

void declare_states(const Ties& ties, Graph& graph) {
  for (const Tie& tie : ties) {
    graph.states.push_back({.input = index_of(graph.inputs, tie.input)});
    if (graph.states.back().input < std::ssize(graph.inputs)) continue;
    fail(ErrorKind::invalid, "input {} is named by both --state and --bind; keep one", quote(tie.input));
  }
}

void tie_states(const Ties& ties, Graph& graph) {
  for (size_t i = 0; i < ties.size(); ++i) {
    State& state = graph.states[i];
    state.output = index_of(graph.outputs, ties[i].output);
    const Node& before = graph[graph.inputs[state.input].node];
    const Node& after = graph[graph.outputs[state.output].node];
    const auto can_become = [](const Expr& input, const Expr& output) {
      return !input.is_constant() || is_equal(input, output) != Answer::no;
    };
    if (before.dtype == after.dtype && std::ranges::equal(before.shape, after.shape, can_become)) continue;
    fail(ErrorKind::invalid,
         "--state ties output {}, which is {}{}, to input {}, which is {}{}; they need one dtype and rank, and an axis "
         "that grows needs a range, as in --dim past=0..1024",
         quote(ties[i].output), name_of(after.dtype), to_string(after.shape, graph.style()), quote(ties[i].input),
         name_of(before.dtype), to_string(before.shape, graph.style()));
  }
}

}  // namespace preheat::importer
