#pragma once

#include "build/api.h"

namespace preheat {

// As BuildLibrary's.
WrittenModel set_weights(const Cache& cache, const std::string& model_path, std::span<const TensorView> weights,
                         const std::string& output_path);

}  // namespace preheat
