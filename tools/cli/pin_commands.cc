// pin and unpin.
#include "base/error.h"
#include "cache/tags.h"
#include "cli/json.h"
#include "cli/stores.h"
#include "cli/text.h"

namespace preheat::cli {
namespace {

void print_result(const char* field, const char* verb, const std::vector<std::string>& digests,
                  const Arguments& arguments) {
  if (arguments.json) return Json::object({{field, Json::array(digests)}}).print();
  for (const std::string& digest : digests) fmt::print("{} {}\n", verb, abbreviate(digest));
}

}  // namespace

void pin_command(const Arguments& arguments, Phases& /*phases*/) {
  const Cache cache = open_cache(arguments);
  const std::vector<StoredVariant> variants = select_variants(cache, arguments.reference, arguments);
  publish_to_cache(cache, variants, {.pin = true});
  std::vector<std::string> digests;
  for (const StoredVariant& stored : variants) digests.push_back(stored.digest);
  print_result("pinned", "Pinned", digests, arguments);
}

void unpin_command(const Arguments& arguments, Phases& /*phases*/) {
  const Cache cache = open_cache(arguments);
  const Store store = writable_store(cache);
  const Candidates candidates = find_candidates(cache, arguments.reference);
  std::vector<std::string> digests;
  change_store(cache, [&] {
    for (const StoredVariant& stored : candidates.variants) {
      if (unpin(store, stored.digest)) digests.push_back(stored.digest);
    }
  });
  if (digests.empty()) {
    print_warning(fmt::format("no variant of {} was pinned; `preheat ls --pinned` lists those that are",
                              quote(arguments.reference)));
  }
  print_result("unpinned", "Unpinned", digests, arguments);
}

}  // namespace preheat::cli
