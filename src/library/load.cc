#include "cache/load.h"
#include "cache/counts.h"
#include "cuda/gpu.h"
#include "loader/model.h"

namespace preheat {

Model Model::load(const std::string& reference, const LoadOptions& options) {
  Query query = query_for(options);
  query.probe_gpu = [&] { return find_sm(options.device); };
  const Cache cache(read_settings(options.cache.empty() ? SettingFlags() : SettingFlags{{"cache", {options.cache}}}));
  Load load(cache, reference, query);
  Phases phases;
  ProgramImage image;
  try {
    image = load.read(phases);
  } catch (const Error& error) {
    if (const std::optional<MissReason> reason = reason_of(error)) count_miss(cache, *reason);
    throw;
  }
  count_hit(cache, *load.chosen());
  return Model(load_impl(std::move(image), options.device, cache.settings().rank_timeout, phases));
}

}  // namespace preheat
