#include "base/error.h"
#include "cache/counts.h"
#include "cli/json.h"
#include "cli/stores.h"
#include "cli/text.h"
#include "manage/contents.h"

namespace preheat::cli {
namespace {

struct Holdings {
  uint64_t variants = 0;
  uint64_t tags = 0;
  uint64_t pinned = 0;
  uint64_t bytes = 0;
  uint64_t index_bytes = 0;
  uint64_t shared_bytes = 0;  // what a copy of each blob for each variant would add
};

Holdings measure(const Store& store) {
  const Catalogue catalogue = read_catalogue(store);
  Holdings holdings = {catalogue.variants.size(), catalogue.tags.size()};
  holdings.index_bytes = index_bytes(store);
  holdings.bytes = Contents(store, catalogue).total_bytes() + holdings.index_bytes;
  std::set<std::string> seen;
  for (const auto& [digest, listed] : catalogue.variants) {
    holdings.pinned += listed.pinned ? 1 : 0;
    for (const pb::Blob& blob : blobs_named_by(listed.stored.variant)) {
      if (!seen.insert(blob.sha256()).second && listed.stored.source->has(blob)) holdings.shared_bytes += blob.size();
    }
  }
  return holdings;
}

uint64_t total_of(const std::map<std::string, uint64_t>& amounts) {
  uint64_t total = 0;
  for (const auto& [name, amount] : amounts) total += amount;
  return total;
}

Json amounts_json(const std::map<std::string, uint64_t>& amounts) {
  Json json = Json::object();
  for (const auto& [name, amount] : amounts) json.set(name, amount);
  return json;
}

void print_stats_json(const Settings& settings, const Holdings& holdings, const Counts& counts) {
  Json::object({{"store", settings.cache},
                {"hits", counts.hits},
                {"misses", total_of(counts.misses)},
                {"misses_by_cause", amounts_json(counts.misses)},
                {"changed_fields", amounts_json(counts.changed_fields)},
                {"build_ms_saved", counts.saved_milliseconds},
                {"failed_writes", counts.failed_writes},
                {"variants", holdings.variants},
                {"tags", holdings.tags},
                {"pinned", holdings.pinned},
                {"bytes", holdings.bytes},
                {"index_bytes", holdings.index_bytes},
                {"bytes_saved_by_sharing", holdings.shared_bytes},
                {"max_size", settings.max_size}})
      .print();
}

void print_stats_text(const Settings& settings, const Holdings& holdings, const Counts& counts) {
  std::vector<Row> rows = {{"store", printable(settings.cache)},
                           {"hits", std::to_string(counts.hits)},
                           {"misses", std::to_string(total_of(counts.misses))}};
  for (const auto& [cause, amount] : counts.misses) {
    if (amount > 0) rows.push_back({"  " + cause, std::to_string(amount)});
    if (cause != name_of(MissCause::changed)) continue;
    for (const auto& [field, times] : counts.changed_fields)
      rows.push_back({"    " + printable(field), std::to_string(times)});
  }
  rows.push_back({"build time saved", format_milliseconds(static_cast<double>(counts.saved_milliseconds))});
  rows.push_back({"failed writes", std::to_string(counts.failed_writes)});
  rows.push_back({"holds", fmt::format("{} ({} pinned), {}", count_of(holdings.variants, "variant"), holdings.pinned,
                                       count_of(holdings.tags, "tag"))});
  rows.push_back(
      {"size", format_bytes(holdings.bytes) + (settings.max_size ? " of " + format_bytes(*settings.max_size) : "")});
  rows.push_back({"saved by sharing", format_bytes(holdings.shared_bytes)});
  print_table(rows);
}

}  // namespace

void stats_command(const Arguments& arguments, Phases& /*phases*/) {
  const Cache cache = open_cache(arguments);
  report_left_out(cache);
  const Store& first = cache.stores()[0];
  const Holdings holdings = cache.is_writable(first) ? measure(first) : Holdings();
  const Counts counts = read_counts(cache);
  if (arguments.reset) reset_counts(cache);
  (arguments.json ? print_stats_json : print_stats_text)(cache.settings(), holdings, counts);
}

}  // namespace preheat::cli
