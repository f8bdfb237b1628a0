// What the file of --train says.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace preheat::training {

constexpr std::string_view kLearningRate = "learning_rate";

struct Loss {
  enum class Kind { given, cross_entropy, mean_squared_error };
  Kind kind = Kind::given;
  std::string output;  // of the model: the loss itself, or what it is of
  std::string target;  // the input that holds the labels or the wanted values; it is added unless the model has it
  int64_t ignore_index = -100;
};

struct Optimizer {
  enum class Kind { sgd, adamw };
  Kind kind = Kind::sgd;
  double momentum = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  std::vector<std::string> no_decay;  // patterns
  bool is_sharded = false;
};

struct Settings {
  Loss loss;
  std::vector<std::string> trainable;  // patterns of initializers
  std::vector<std::string> frozen;
  Optimizer optimizer;
  std::optional<double> clip_norm;
  int accumulation_steps = 1;
  bool recomputes = false;
  uint32_t seed = 0;
};

// Throws ErrorKind::invalid, naming the field.
Settings parse_settings(std::string_view json);

}  // namespace preheat::training
