#include "machine.h"

#include <cstdlib>

#include "base/error.h"
#include "cache/counts.h"
#include "cache/model_files.h"
#include "manage/check.h"
#include "serialize/format.h"

namespace preheat {
namespace {

bool has_external_data(int model) { return model % 2 == 1; }
std::string data_name(int model) { return fmt::format("{}.data", model); }
std::string code_of(const Sample& sample) { return "code for " + describe(sample); }

std::vector<std::string> packs_of(int model) {
  return {std::string(256, 's'), fmt::format("{:w<{}}", model, 256 * (1 + model % 5))};
}

Sample check_bytes(const StoredVariant& chosen, const ProgramImage& image) {
  const Sample sample = sample_of(chosen);
  std::vector<std::string> packs;
  for (const Bytes& pack : image.weight_packs) packs.emplace_back(pack.view);
  if (image.code.view != code_of(sample) || packs != packs_of(sample.model)) {
    throw std::logic_error("a load gave the wrong bytes for " + describe(sample));
  }
  return sample;
}

}  // namespace

std::string model_path(int model) { return fmt::format("/models/{}.onnx", model); }

std::string target_of(const Sample& sample) {
  static const std::string cpu = to_string(Target{.level = host_cpu_level()});
  return sample.on_gpu ? "cuda:sm_90" : cpu;
}

Query query_for(const Sample& sample) {
  static const CpuLevel level = host_cpu_level();
  return {.machine = sample.on_gpu ? Target{.device = DeviceKind::cuda, .sm = 90} : Target{.level = level}};
}

std::string describe(const Sample& sample) { return fmt::format("{} {}", sample.model, sample.on_gpu ? "gpu" : "cpu"); }

// Nothing here reads the toolchain, so it is free to carry the model's number.
Sample sample_of(const StoredVariant& stored) {
  return {std::stoi(stored.variant.toolchain()), stored.variant.request().target().starts_with("cuda")};
}

bool is_temporary(const std::string& path) {
  return path.find("/tmp/") != std::string::npos || path.ends_with(".tmp") || path.ends_with(".new");
}

int stress_factor() { return std::stoi(read_variable("PREHEAT_STRESS").value_or("1")); }

Machine::Machine(int models) {
  setenv("XDG_CACHE_HOME", folder_of(kNodeFolder).c_str(), 1);
  files.make_folder("/models");
  for (int model = 0; model < models; ++model) {
    write_file(files, model_path(model), fmt::format("model {}", model));
    if (has_external_data(model)) write_file(files, "/models/" + data_name(model), "data");
  }
  files.sync_everything();
  files.clock += kHour;
}

StoredVariant Machine::publish(const Sample& sample) {
  pb::Variant variant;
  ModelFiles model(Memo::none(files), model_path(sample.model));
  if (has_external_data(sample.model)) {
    model.add_external_data(std::vector{data_name(sample.model)});
    variant.mutable_external()->add_locations(data_name(sample.model));
    variant.mutable_external()->set_onnx(model.onnx_digest());
  }
  *variant.mutable_request() = make_request(model.digest(), parse_target(target_of(sample)), {});
  variant.set_toolchain(std::to_string(sample.model));

  Transaction transaction(store());
  pb::Program program;
  program.set_format_version(kFormatVersion);
  program.set_target(target_of(sample));
  program.mutable_plan()->set_streams(1);
  *program.mutable_code() = transaction.add_blob(code_of(sample));
  for (const std::string& pack : packs_of(sample.model)) {
    transaction.append_to_pack(pack);
    *program.add_weight_packs() = transaction.finish_pack();
  }
  pb::Entry entry;
  entry.set_model_name(file_name_of(model_path(sample.model)));
  entry.set_build_milliseconds(100 + sample.model);
  return publish_variant(transaction, program, variant, entry);
}

std::string Machine::build(const std::vector<Sample>& samples, const SetOptions& options) {
  std::vector<StoredVariant> variants;
  for (const Sample& sample : samples) variants.push_back(publish(sample));
  return publish_set(store(), variants, options);
}

std::vector<StoredVariant> Machine::select(const std::string& reference) {
  const Cache stores = cache();
  if (!stores.left_out().empty()) throw stores.left_out()[0];
  std::vector<StoredVariant> variants = find_candidates(stores, reference).variants;
  if (variants.empty()) throw Miss(MissCause::absent, reference + " has no stored variant");
  for (StoredVariant& stored : variants) stored = hold_open(stored, settings.verify);
  return variants;
}

Sample Machine::load(const std::string& reference, const Query& query) {
  const Cache stores = cache();
  Load load(stores, reference, query);
  Phases phases;
  const ProgramImage image = load.read(phases);
  return check_bytes(load.chosen().value(), image);
}

Sample Machine::run(const std::string& reference, const Query& query) {
  const Cache stores = cache();
  Load load(stores, reference, query);
  Phases phases;
  ProgramImage image;
  try {
    image = load.read(phases);
  } catch (const Error& error) {
    if (const std::optional<MissReason> reason = reason_of(error)) count_miss(stores, *reason);
    throw;
  }
  count_hit(stores, load.chosen().value());
  return check_bytes(load.chosen().value(), image);
}

std::set<std::string> Machine::damaged_paths() {
  std::set<std::string> paths;
  for (const Damage& damage : check_store(store(), {}).damage) paths.insert(damage.path);
  return paths;
}

std::string Machine::fingerprint() const {
  std::string text;
  for (const auto& [path, data] : files.contents()) {
    if (path.ends_with("/usage")) {
      text += std::to_string(data.size());
    } else if (is_temporary(path)) {
      text += path.find('.') == std::string::npos ? "owner" : path.substr(path.rfind('.'));
    } else {
      text.append(path).append(data);
    }
  }
  return xxh3(text);
}

}  // namespace preheat
