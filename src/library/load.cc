#include "cache/lookup.h"
#include "cuda/gpu.h"
#include "loader/model.h"

namespace preheat {

Model Model::load(const std::string& reference, const LoadOptions& options) {
  Query query = {.target = parse_target_choice(options.target), .options = {.dims = options.dims}};
  if (!options.precision.empty()) query.options.precision = parse_precision(options.precision);
  query.probe_gpu = [&] {
    const std::optional<Gpu> gpu = find_gpu(options.device);
    return gpu ? std::optional(gpu->sm) : std::nullopt;
  };
  const Store store(options.cache);
  const Candidates candidates = find_candidates(store, reference);
  return load_image(read_image(store, choose_variant(candidates, query).variant), options.device);
}

}  // namespace preheat
