#include "base/error.h"
#include "cli/building.h"
#include "cli/listing.h"
#include "cli/stores.h"
#include "cli/text.h"

namespace preheat::cli {
namespace {

VerifyResult verify(const Cache& cache, const Store& store, bool repair) {
  TerminalObserver observer;
  if (!repair) return open_build_library().verify(store, false, observer);
  VerifyResult result;
  change_store(cache, [&] { result = open_build_library().verify(store, true, observer); });
  return result;
}

void print_json(const Store& store, const VerifyResult& result, bool repaired) {
  const CheckReport& report = result.report;
  const auto damage_json = [](const Damage& one) {
    return Json::object({{"path", one.path}, {"message", one.message}});
  };
  Json json = Json::object({{"store", store.folder()},
                            {"ok", report.damage.empty()},
                            {"blobs", report.blobs},
                            {"bytes", report.blob_bytes},
                            {"variants", report.variants},
                            {"tags", report.tags},
                            {"damage", Json::array(report.damage, damage_json)},
                            {"repaired", repaired}});
  if (repaired) add_swept(json, result.repairs);
  json.print();
}

void print_text(const VerifyResult& result, bool repaired) {
  const CheckReport& report = result.report;
  for (const Damage& damage : report.damage) fmt::print("{}\n", damage.message);
  fmt::print("Checked {} ({}), {} and {}: {}.\n", count_of(report.blobs, "blob"), format_bytes(report.blob_bytes),
             count_of(report.variants, "variant"), count_of(report.tags, "tag"),
             report.damage.empty() ? "no damage" : count_of(std::ssize(report.damage), "problem"));
  if (repaired) print_swept(result.repairs, false);
}

}  // namespace

void verify_command(const Arguments& arguments, Phases& /*phases*/) {
  const Cache cache = open_cache(arguments);
  const Store store = writable_store(cache);
  if (!store.exists()) print_warning(fmt::format("there is no store in {}", quote(store.folder())));
  const VerifyResult result = verify(cache, store, arguments.repair);
  if (arguments.json) {
    print_json(store, result, arguments.repair);
  } else {
    print_text(result, arguments.repair);
  }
  if (result.report.damage.empty() || arguments.repair) return;
  throw ReportedError(
      ErrorKind::corrupt,
      fmt::format("the store {} is damaged; `preheat verify --repair` drops what is", quote(store.folder())));
}

}  // namespace preheat::cli
