#pragma once

#include <string>
#include <vector>

#include "cache/cache.h"
#include "cache/model_files.h"
#include "cache/request.h"
#include "onnx/import.h"

namespace preheat {

// A model that was parsed from the very bytes that were hashed.
class SourceModel {
 public:
  SourceModel(const Cache& cache, const std::string& path);

  const std::string& name() const { return name_; }
  const ModelFiles& files() const { return files_; }
  const OnnxModel& onnx() const { return onnx_; }

  // Options reach the importer only through the request. It holds the digests of `bindings`, which supply the values.
  Graph import(const pb::Request& request, const std::map<std::string, TensorView>& bindings,
               Names* names = nullptr) const;
  // Throws as a build with these options would on importing.
  void try_import(const ProgramOptions& options) const;

  // The shapes of the inputs that the request leaves free, in terms of its dims.
  std::vector<pb::InputShape> signature(const pb::Request& request) const;

  pb::Outline outline() const;

 private:
  ExternalDataReader external_data_reader() const;

  std::string name_;
  ModelFiles files_;
  OnnxModel onnx_;
};

}  // namespace preheat
