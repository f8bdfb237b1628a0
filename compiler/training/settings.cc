#include "training/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/suggest.h"

namespace preheat::training {
namespace {

using nlohmann::json;

constexpr int kMostAccumulationSteps = 1024;
constexpr double kLargestNumber = 1e30;

// One object of the file. A field that it does not know is refused, never ignored.
class Fields {
 public:
  Fields(const json& object, std::string prefix) : object_(object), prefix_(std::move(prefix)) {}

  bool has(const std::string& name) const { return object_.contains(name) && !object_[name].is_null(); }

  void allow_only(const std::vector<std::string>& names) const {
    for (const auto& [name, value] : object_.items()) {
      if (std::ranges::count(names, name) > 0) continue;
      fail(ErrorKind::invalid, "it has the unknown field {}{}; the fields there are {}", quote(prefix_ + name),
           did_you_mean(name, names), fmt::join(names, ", "));
    }
  }

  // `what` completes "... must be".
  void require(bool holds, const std::string& name, std::string_view what) const {
    if (holds) return;
    fail(ErrorKind::invalid, "{} {} be {}", quote(prefix_ + name), has(name) ? "must" : "is missing, and must", what);
  }

  Fields object(const std::string& name, std::string_view what) const {
    require(has(name) && object_[name].is_object(), name, what);
    return {object_[name], prefix_ + name + "."};
  }

  bool has_text(const std::string& name) const { return has(name) && object_[name].is_string(); }

  std::string text(const std::string& name, std::string_view what) const {
    require(has_text(name) && !object_[name].get<std::string>().empty(), name, what);
    return object_[name];
  }

  // Its place among `choices`.
  int choice(const std::string& name, const std::vector<std::string>& choices) const {
    const std::string what = fmt::format("\"{}\"", fmt::join(choices, "\" or \""));
    const auto found = std::ranges::find(choices, text(name, what));
    require(found != choices.end(), name, what);
    return static_cast<int>(found - choices.begin());
  }

  std::vector<std::string> patterns(const std::string& name) const {
    if (!has(name)) return {};
    const json& value = object_[name];
    if (value.is_string()) return {value.get<std::string>()};
    require(value.is_array() && std::ranges::all_of(value, &json::is_string), name,
            "a list of patterns, as in [\"encoder.*\"]");
    return value;
  }

  bool flag(const std::string& name) const {
    require(!has(name) || object_[name].is_boolean(), name, "true or false");
    return has(name) && object_[name].get<bool>();
  }

  // From 0, and below `limit`.
  double number(const std::string& name, double fallback, double limit = kLargestNumber) const {
    if (!has(name)) return fallback;
    const json& value = object_[name];
    require(value.is_number() && value >= 0 && value < limit, name,
            limit == 1 ? "a number that is at least 0 and less than 1" : "a number that is not negative");
    return value;
  }

  int64_t whole(const std::string& name, int64_t fallback, int64_t least, int64_t most) const {
    if (!has(name)) return fallback;
    const double value = object_[name].is_number() ? object_[name].get<double>() : NAN;
    require(value == std::floor(value) && value >= static_cast<double>(least) && value <= static_cast<double>(most),
            name, fmt::format("a whole number from {} to {}", least, most));
    return static_cast<int64_t>(value);
  }

  std::pair<double, double> fractions(const std::string& name, std::pair<double, double> fallback) const {
    if (!has(name)) return fallback;
    const json& value = object_[name];
    const auto is_fraction = [](const json& one) { return one.is_number() && one >= 0 && one < 1; };
    require(value.is_array() && value.size() == 2 && std::ranges::all_of(value, is_fraction), name,
            "two numbers that are at least 0 and less than 1, as in [0.9, 0.999]");
    return {value[0], value[1]};
  }

 private:
  const json& object_;
  std::string prefix_;
};

Loss read_loss(const Fields& file) {
  constexpr std::string_view kWhat =
      R"(the name of a scalar output, or an object such as {"type": "cross_entropy", "output": "logits"})";
  if (file.has_text("loss")) return {.output = file.text("loss", kWhat)};
  const Fields fields = file.object("loss", kWhat);
  const bool has_labels = fields.choice("type", {"cross_entropy", "mean_squared_error"}) == 0;
  std::vector<std::string> names = {"type", "output", "target"};
  if (has_labels) names.emplace_back("ignore_index");
  fields.allow_only(names);
  Loss loss = {.kind = has_labels ? Loss::Kind::cross_entropy : Loss::Kind::mean_squared_error,
               .output = fields.text("output", "the name of an output of the model"),
               .target = has_labels ? "labels" : "targets"};
  if (fields.has("target")) loss.target = fields.text("target", "the name of an input");
  loss.ignore_index = fields.whole("ignore_index", loss.ignore_index, INT32_MIN, INT32_MAX);
  return loss;
}

Optimizer read_optimizer(const Fields& file) {
  const Fields fields = file.object("optimizer", R"(an object such as {"type": "sgd"} or {"type": "adamw"})");
  for (const char* name : {"lr", "learning_rate"}) {
    if (!fields.has(name)) continue;
    fail(ErrorKind::invalid, "the learning rate is the input '{}' of each step; take 'optimizer.{}' out", kLearningRate,
         name);
  }
  Optimizer optimizer;
  if (fields.choice("type", {"sgd", "adamw"}) == 0) {
    fields.allow_only({"type", "momentum", "weight_decay", "no_decay", "sharded"});
    optimizer.momentum = fields.number("momentum", 0, 1);
  } else {
    fields.allow_only({"type", "betas", "eps", "weight_decay", "no_decay", "sharded"});
    optimizer = {.kind = Optimizer::Kind::adamw, .weight_decay = 0.01};
    std::tie(optimizer.beta1, optimizer.beta2) = fields.fractions("betas", {optimizer.beta1, optimizer.beta2});
    optimizer.epsilon = fields.number("eps", optimizer.epsilon);
    fields.require(static_cast<float>(optimizer.epsilon) > 0, "eps", "a number above 0");
  }
  optimizer.weight_decay = fields.number("weight_decay", optimizer.weight_decay);
  optimizer.no_decay = fields.patterns("no_decay");
  optimizer.is_sharded = fields.flag("sharded");
  return optimizer;
}

Settings read_settings(const json& value) {
  if (!value.is_object()) {
    fail(ErrorKind::invalid, "it must be a JSON object, as in {}",
         R"({"loss": "loss", "trainable": ["*"], "optimizer": {"type": "sgd"}})");
  }
  const Fields file(value, "");
  file.allow_only({"loss", "trainable", "frozen", "optimizer", "clip_norm", "accumulation_steps", "recompute", "seed"});
  Settings settings = {
      .loss = read_loss(file),
      .trainable = file.patterns("trainable"),
      .frozen = file.patterns("frozen"),
      .optimizer = read_optimizer(file),
      .accumulation_steps = static_cast<int>(file.whole("accumulation_steps", 1, 1, kMostAccumulationSteps)),
      .recomputes = file.flag("recompute"),
      .seed = static_cast<uint32_t>(file.whole("seed", 0, 0, UINT32_MAX))};
  file.require(!settings.trainable.empty(), "trainable", "a list of patterns of initializers, as in [\"*\"]");
  if (file.has("clip_norm")) settings.clip_norm = file.number("clip_norm", 0);
  file.require(settings.clip_norm != 0.0, "clip_norm", "a number above 0, or be left out");
  return settings;
}

}  // namespace

Settings parse_settings(std::string_view text) {
  try {
    return read_settings(json::parse(text, nullptr, /*allow_exceptions=*/false));
  } catch (const Error& error) {
    fail(error.kind(), "--train: {}", error.what());
  }
}

}  // namespace preheat::training
