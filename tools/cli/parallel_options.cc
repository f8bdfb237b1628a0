#include "cli/parallel_options.h"

#include "base/error.h"
#include "base/file.h"
#include "cache/parallelism.h"
#include "cache/units.h"
#include "cli/strict_json.h"
#include "serialize/ranks.h"

namespace preheat::cli {

bool has_parallel_options(const Arguments& arguments) {
  return arguments.mesh || arguments.sharding || arguments.stages || arguments.chunks || arguments.micro_batches ||
         arguments.schedule || !arguments.cuts.empty() || arguments.bucket_size || !arguments.bucket_ends.empty();
}

std::optional<pb::Parallelism> parse_parallelism(const Arguments& arguments) {
  pb::Parallelism given;
  if (arguments.mesh) store_mesh(parse_mesh(*arguments.mesh), *given.mutable_mesh());
  if (arguments.sharding)
    given.set_sharding(arguments.sharding == "auto" ? "auto" : read_canonical_json("--sharding", *arguments.sharding));
  given.set_stages(arguments.stages.value_or(0));
  given.set_chunks(arguments.chunks.value_or(0));
  given.set_micro_batches(arguments.micro_batches.value_or(0));
  if (arguments.schedule == "") fail(ErrorKind::invalid, "--schedule is empty; give gpipe, 1f1b or 1f1b-low-memory");
  given.set_schedule(arguments.schedule.value_or(""));
  for (const std::string& cut : arguments.cuts) given.add_cuts(cut);
  if (arguments.bucket_size) given.set_bucket_bytes(parse_bytes(*arguments.bucket_size, "--bucket-size"));
  for (const int end : arguments.bucket_ends) given.add_bucket_ends(end);
  return settle(std::move(given));
}

void require_strategy_file(const Arguments& arguments) {
  const std::string& path = *arguments.strategy_file;
  if (!arguments.mesh) fail(ErrorKind::invalid, "--export-strategy writes how a model lies on a mesh; add --mesh");
  if (path.empty() || path.ends_with(".onnx") || path.ends_with(".heat"))
    fail(ErrorKind::invalid, "{} cannot be a strategy's name; end it in .json", quote(path));
}

void write_strategy(const std::string& path, const pb::Variant& variant) {
  try {
    write_file(user_file_system(), path, variant.strategy());
  } catch (const FileError& error) {
    fail(ErrorKind::invalid, "{}; the model is built, so give --export-strategy a file that can be written",
         error.what());
  }
}

}  // namespace preheat::cli
