#include "training/trainable.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "autodiff/paths.h"
#include "base/error.h"
#include "base/suggest.h"

namespace preheat::training {
namespace {

constexpr size_t kNamesShown = 3;

std::string some_of(const std::vector<std::string>& names) {
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kNamesShown); ++i) text += (i > 0 ? ", " : "") + quote(names[i]);
  return names.size() > kNamesShown ? fmt::format("{} and {} more", text, names.size() - kNamesShown) : text;
}

void require_matches(const std::vector<std::string>& patterns, std::string_view field,
                     const std::vector<std::string>& names) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::any_of(names, [&](const std::string& name) { return matches_any({pattern}, name); })) continue;
    fail(ErrorKind::invalid,
         "--train: in '{}', the pattern {} matches nothing{}; it must match the whole name of a float initializer, "
         "and * stands for any text. The model has {}",
         field, quote(pattern), did_you_mean(pattern, names), names.empty() ? "none" : some_of(names));
  }
}

int add_initializer(Graph& graph, const Port& initializer, Trained::Role role) {
  Node& node = graph.nodes[initializer.node];
  if (initializer.name.starts_with("optimizer.")) {
    fail(ErrorKind::invalid, "--train: checkpoints keep names such as {} for the optimizer; rename that initializer",
         quote(initializer.name));
  }
  graph.trained.push_back(
      {initializer.name, role, is_half(node.dtype) ? DType::f32 : node.dtype, node.data->shape, node.data});
  return node.trained = static_cast<int>(graph.trained.size()) - 1;
}

// PyTorch's exporter stores equal initializers once, and gives each of the others as an Identity of that.
void warn_of_aliases(const Graph& graph, const Names& names, std::vector<std::string>& warnings) {
  std::vector<std::string> aliases;
  for (const Port& tensor : names.tensors) {
    const int trained = graph[tensor.node].trained;
    if (trained >= 0 && graph.trained[trained].name != tensor.name) aliases.push_back(tensor.name);
  }
  if (aliases.empty()) return;
  warnings.push_back(
      fmt::format("--train: {} only repeat other initializers, and are trained as one with those; unless they are "
                  "tied, export the model in training mode, which keeps equal weights apart",
                  some_of(aliases)));
}

}  // namespace

bool matches_any(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

bool trains_scalar(const Settings& settings, const std::string& name) {
  std::vector<std::string> patterns = settings.trainable;
  std::erase(patterns, "*");
  return matches_any(patterns, name) && !matches_any(settings.frozen, name);
}

void mark_trained(Graph& graph, const Names& names, const Settings& settings, NodeId loss,
                  std::vector<std::string>& warnings) {
  std::vector<std::string> known;
  std::vector<Port> chosen;
  std::vector<Port> moving;
  std::vector<std::string> fixed;
  for (const Port& initializer : names.initializers) {
    const Node& node = graph[initializer.node];
    if (!is_float(node.dtype)) continue;
    known.push_back(initializer.name);
    if (node.op != Op::weight || matches_any(settings.frozen, initializer.name)) continue;
    const auto statistic = names.statistics.find(initializer.node);
    if (statistic != names.statistics.end()) {
      if (statistic->second != initializer.node) moving.push_back(initializer);
      if (statistic->second == initializer.node) fixed.push_back(initializer.name);
    } else if (node.rank() == 0 ? trains_scalar(settings, initializer.name)
                                : matches_any(settings.trainable, initializer.name)) {
      chosen.push_back(initializer);
    }
  }
  require_matches(settings.trainable, "trainable", known);
  require_matches(settings.frozen, "frozen", known);
  require_matches(settings.optimizer.no_decay, "optimizer.no_decay", known);
  if (chosen.empty())
    fail(ErrorKind::invalid, "--train: no weight is left to train; widen 'trainable', or narrow 'frozen'");

  for (const Port& weight : chosen) add_initializer(graph, weight, Trained::Role::weight);
  const std::vector<bool> reached = autodiff::find_reached(graph, loss, names.operators);
  graph.trained = {{.name = "optimizer.step", .role = Trained::Role::step, .dtype = DType::i64}};
  std::vector<std::string> unreached;
  for (size_t i = 0; i < chosen.size(); ++i) {
    graph.nodes[chosen[i].node].trained = reached[i] ? add_initializer(graph, chosen[i], Trained::Role::weight) : -1;
    if (!reached[i]) unreached.push_back(chosen[i].name);
  }
  if (unreached.size() == chosen.size()) {
    fail(ErrorKind::invalid, "--train: the loss does not depend on {}; name other weights in 'trainable'",
         some_of(unreached));
  }
  if (!unreached.empty())
    warnings.push_back(
        fmt::format("--train: the loss does not depend on {}, which will not change", some_of(unreached)));
  warn_of_aliases(graph, names, warnings);
  if (!fixed.empty()) {
    warnings.push_back(
        fmt::format("--train: BatchNormalization is in inference mode, so {} will not change; export it with "
                    "training_mode=1, or list them under 'frozen'",
                    some_of(fixed)));
  }

  graph.nodes[names.step].trained = 0;
  for (const Port& statistic : moving) {
    const int index = add_initializer(graph, statistic, Trained::Role::statistic);
    graph.outputs.push_back({statistic.name, names.statistics.at(statistic.node), index});
  }
}

}  // namespace preheat::training
