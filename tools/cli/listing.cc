#include "cli/listing.h"

#include <set>

#include "base/error.h"
#include "cli/options.h"
#include "cli/text.h"

namespace preheat::cli {
namespace {

std::optional<int64_t> last_use_of(const ListedVariant& listed) {
  return listed.last_used != 0 ? std::optional(listed.last_used / kNanosecondsPerSecond) : std::nullopt;
}

std::string describe_scope(const pb::Variant& variant) {
  std::vector<std::string> parts;
  if (!variant.request().dims().empty()) parts.push_back(describe_dims(variant.request()));
  if (variant.programs_size() != 1) parts.push_back(count_of(variant.programs_size(), "rank"));
  if (!variant.request().training().empty()) parts.emplace_back("trains");
  return join(parts, ", ");
}

Row listing_row(const ListedVariant& listed, int64_t now) {
  const pb::Request& request = listed.stored.variant.request();
  const std::optional<int64_t> last_use = last_use_of(listed);
  Row row = {abbreviate(listed.stored.digest),
             printable(listed.model_name),
             join(listed.tags, ","),
             printable(request.target()),
             printable(request.precision()),
             describe_scope(listed.stored.variant),
             format_bytes(stored_bytes(listed.stored.variant)),
             last_use ? format_age(now - *last_use) : "",
             listed.pinned ? "yes" : ""};
  for (std::string& cell : row) {
    if (cell.empty()) cell = "-";
  }
  return row;
}

}  // namespace

Json brief_json(const StoredVariant& stored) {
  return Json::object({{"target", stored.variant.request().target()},
                       {"key", stored.variant.key()},
                       {"digest", stored.digest},
                       {"bytes", stored_bytes(stored.variant)}});
}

void print_briefly(const std::vector<StoredVariant>& variants) {
  std::vector<Row> rows;
  for (const StoredVariant& stored : variants) {
    rows.push_back({printable(stored.variant.request().target()), abbreviate(stored.digest),
                    format_bytes(stored_bytes(stored.variant))});
  }
  print_table(rows);
}

std::string list_targets(const std::vector<StoredVariant>& variants) {
  std::set<std::string> targets;
  for (const StoredVariant& stored : variants) targets.insert(printable(stored.variant.request().target()));
  return join({targets.begin(), targets.end()}, ", ");
}

Json listing_json(const ListedVariant& listed) {
  const pb::Request& request = listed.stored.variant.request();
  return Json::object({{"model", listed.model_name},
                       {"model_digest", request.model()},
                       {"tags", Json::array(listed.tags)},
                       {"target", request.target()},
                       {"precision", request.precision()},
                       {"dims", dims_json(request)},
                       {"trains", !request.training().empty()},
                       {"digest", listed.stored.digest},
                       {"key", listed.stored.variant.key()},
                       {"bytes", stored_bytes(listed.stored.variant)},
                       {"last_used", last_use_of(listed)},
                       {"pinned", listed.pinned},
                       {"store", listed.stored.source->location()}});
}

void print_listing(const std::vector<ListedVariant>& variants, bool with_store, const char* time_heading) {
  std::vector<Row> rows = {{"DIGEST", "MODEL", "TAGS", "TARGET", "PRECISION", "DIMS", "SIZE", time_heading, "PINNED"}};
  if (with_store) rows[0].emplace_back("STORE");
  const int64_t now = local_file_system().now() / kNanosecondsPerSecond;
  for (const ListedVariant& listed : variants) {
    rows.push_back(listing_row(listed, now));
    if (with_store) rows.back().push_back(printable(listed.stored.source->location()));
  }
  print_table(rows);
}

void add_swept(Json& json, const Swept& swept) {
  json.set("removed", Json::array(swept.variants, listing_json));
  json.set("removed_tags", Json::array(swept.tags));
  json.set("emptied_index", swept.emptied_index);
  json.set("freed_bytes", swept.freed_bytes);
  json.set("remaining_bytes", swept.remaining_bytes);
}

void print_swept(const Swept& swept, bool dry_run) {
  if (!swept.variants.empty()) print_listing(swept.variants, false);
  std::string what = count_of(std::ssize(swept.variants), "variant");
  if (!swept.tags.empty())
    what += fmt::format(", the tag{} {}", swept.tags.size() > 1 ? "s" : "", join(swept.tags, " "));
  if (swept.emptied_index) what += ", the kernel cache";
  fmt::print("{} {}: {} freed, {} left.\n", dry_run ? "Would remove" : "Removed", what, format_bytes(swept.freed_bytes),
             format_bytes(swept.remaining_bytes));
}

}  // namespace preheat::cli
