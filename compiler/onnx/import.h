#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/custom_op.h"
#include "ir/names.h"
#include "preheat/error.h"

namespace preheat {

// Gives the whole of an external data file, from its location as the model spells it.
using ExternalDataReader = std::function<Bytes(const std::string& location)>;

struct TrainingOptions {
  std::function<bool(const std::string&)> trains_scalar;  // whether an initializer of rank 0 must stay out of code
  uint32_t seed = 0;
};

struct ImportOptions {
  std::map<std::string, Interval> dims;
  // Replaces an input's declared shape. Each entry is a size in decimal or a dim's name.
  std::map<std::string, std::vector<std::string>> shapes;
  // Inputs frozen to these values, which leave the signature.
  std::map<std::string, Array> bindings;
  // Tensors of the outermost graph that follow the model's own outputs.
  std::vector<std::string> kept;
  // From a pattern of outputs to one of inputs. Each * stands for the same text on both sides.
  std::map<std::string, std::string> states;
  std::optional<int64_t> most_trips;
  std::map<std::string, CustomOpText> custom_ops;  // by name, with its domain
  std::optional<TrainingOptions> training;         // it needs `names`
};

struct DeclaredInput {
  std::string name;
  std::string dtype;  // name_of(DType), or ONNX's name for a type that Preheat lacks
  // Each entry is a size in decimal, a dim's name, or empty for an axis with neither. No value: the rank is unknown.
  std::optional<std::vector<std::string>> shape;
};

struct InnerTensor {
  std::string name;
  std::string node;  // that makes it
  std::string op;
};

struct UnsupportedOperator {
  std::string name;  // with its domain, unless that is the default one
  std::vector<std::string> nodes;
};

// The values of these inputs decide a shape, so the model imports only with them among the bindings.
struct UnboundInputs : Error {
  UnboundInputs(const std::string& message, std::vector<std::string> names)
      : Error(ErrorKind::invalid, message), inputs(std::move(names)) {}
  std::vector<std::string> inputs;
};

// A parsed ONNX file. Weights are not copied: they point into the file's bytes.
class OnnxModel {
 public:
  // `label` names the file in messages.
  OnnxModel(Bytes file, std::string label);

  // The distinct locations of its external data, sorted.
  std::vector<std::string> external_locations() const;
  // Without those that have an initializer.
  std::vector<DeclaredInput> inputs() const;
  // What the model says of them, which the import does not rely on.
  std::vector<DeclaredInput> outputs() const;
  // Those that `states` ties to outputs, as in ImportOptions.
  std::set<std::string> state_inputs(const std::map<std::string, std::string>& states) const;
  std::vector<UnsupportedOperator> unsupported_operators(const ImportOptions& options = {}) const;
  // Those of the outermost graph that something reads, each after those that it comes from.
  std::vector<InnerTensor> inner_tensors() const;

  // Where `names` are asked for, the graph keeps its dead code, so that each has its node.
  Graph import(const ImportOptions& options, const ExternalDataReader& read_external, Names* names = nullptr) const;

  struct Parsed;

 private:
  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace preheat
