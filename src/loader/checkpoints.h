// A job's trained tensors as one file of whole tensors. Where there are ranks, all of them make the same call, and it
// fails on every one or on none.
#pragma once

#include "loader/model.h"
#include "loader/trained_tensors.h"

namespace preheat {

enum class Saved {
  everything,
  weights,  // the initializers, in the dtypes that the model has
};

// Rank 0 writes it, with one tensor in memory at a time.
void save_trained(const Model::Impl& model, TrainedTensors& tensors, const std::string& path, Saved what);

// Each rank reads it. A file that does not fit changes nothing.
void restore_trained(const Model::Impl& model, TrainedTensors& tensors, const std::string& path);

}  // namespace preheat
