#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "onnx/import.h"
#include "preheat/preheat.h"

namespace preheat {

// Makes a copy of an ONNX file whose initializers have other values. All else stays, fields that it does not know too.
class ModelEditor {
 public:
  // Of a file that OnnxModel has accepted.
  explicit ModelEditor(std::string_view file);
  ~ModelEditor();

  // The dense ones of the outermost graph.
  std::vector<std::string> initializers() const;
  // One of those. A float is converted to the initializer's type; any other difference is refused. The values must
  // last until the model is encoded.
  void replace(const TensorView& values);

  // Moves all the external data into one file, which goes to `append` piece by piece and will be at `location`.
  void gather_external_data(const ExternalDataReader& read, const std::string& location,
                            const std::function<void(std::string_view)>& append);
  std::string encode() const;

 private:
  struct Contents;
  const std::unique_ptr<Contents> contents_;
};

}  // namespace preheat
