#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "preheat/error.h"

namespace preheat {

// Gives the whole of an external data file, from its location as the model spells it.
using ExternalDataReader = std::function<Bytes(const std::string& location)>;

struct ImportOptions {
  std::map<std::string, Interval> dims;
  // Replaces an input's declared shape. Each entry is a size in decimal or a dim's name.
  std::map<std::string, std::vector<std::string>> shapes;
  // Inputs frozen to these values, which leave the signature.
  std::map<std::string, Array> bindings;
  // Tensors of the outermost graph that follow the model's own outputs.
  std::vector<std::string> kept;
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
  std::vector<UnsupportedOperator> unsupported_operators() const;
  // Those of the outermost graph that something reads, each after those that it comes from.
  std::vector<InnerTensor> inner_tensors() const;

  Graph import(const ImportOptions& options, const ExternalDataReader& read_external) const;

  struct Parsed;

 private:
  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace preheat
