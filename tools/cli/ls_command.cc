#include "base/error.h"
#include "cache/catalogue.h"
#include "cli/options.h"
#include "cli/text.h"

namespace preheat::cli {
namespace {

constexpr int64_t kMinute = 60;
constexpr int64_t kHour = 60 * kMinute;
constexpr int64_t kDay = 24 * kHour;

std::string format_age(int64_t seconds) {
  if (seconds < kMinute) return "just now";
  if (seconds < kHour) return count_of(seconds / kMinute, "minute") + " ago";
  if (seconds < kDay) return count_of(seconds / kHour, "hour") + " ago";
  return count_of(seconds / kDay, "day") + " ago";
}

Json variant_json(const ListedVariant& listed) {
  const pb::Request& request = listed.stored.variant.request();
  return Json::object({{"model", listed.model_name},
                       {"model_digest", request.model()},
                       {"tags", Json::array(listed.tags)},
                       {"target", request.target()},
                       {"precision", request.precision()},
                       {"dims", dims_json(request)},
                       {"digest", listed.stored.digest},
                       {"key", listed.stored.variant.key()},
                       {"bytes", listed.bytes},
                       {"last_used", listed.last_used}});
}

Row variant_row(const ListedVariant& listed, int64_t now) {
  const pb::Request& request = listed.stored.variant.request();
  Row row = {abbreviate(listed.stored.digest), printable(listed.model_name),
             join(listed.tags, ","),           printable(request.target()),
             printable(request.precision()),   describe_dims(request),
             format_bytes(listed.bytes),       listed.last_used ? format_age(now - *listed.last_used) : ""};
  for (std::string& cell : row) {
    if (cell.empty()) cell = "-";
  }
  return row;
}

}  // namespace

void ls_command(const Arguments& arguments, Phases& /*phases*/) {
  const Store store(arguments.cache);
  const Catalogue catalogue = read_catalogue(store);
  for (const std::string& damage : catalogue.damage) print_warning(damage);
  if (arguments.json) {
    return Json::object({{"store", store.folder()}, {"variants", Json::array(catalogue.variants, variant_json)}})
        .print();
  }
  if (catalogue.variants.empty()) {
    return fmt::print(stderr, "The store {} is empty; `preheat build MODEL.onnx` adds to it.\n", quote(store.folder()));
  }
  std::vector<Row> rows = {{"DIGEST", "MODEL", "TAGS", "TARGET", "PRECISION", "DIMS", "SIZE", "LAST USE"}};
  const int64_t now = store.files().now() / kNanosecondsPerSecond;
  for (const ListedVariant& listed : catalogue.variants) rows.push_back(variant_row(listed, now));
  print_table(rows);
}

}  // namespace preheat::cli
