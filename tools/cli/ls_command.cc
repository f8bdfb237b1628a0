#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "cache/package.h"
#include "cache/units.h"
#include "cli/listing.h"
#include "cli/stores.h"
#include "cli/text.h"

namespace preheat::cli {
namespace {

bool matches(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

std::vector<ListedVariant> list_stores(const Cache& cache) {
  report_left_out(cache);
  std::vector<ListedVariant> variants;
  for (const Store& store : cache.stores()) {
    Catalogue catalogue = read_catalogue(store);
    for (const Damage& damage : catalogue.damage) print_warning(damage.message);
    for (const Error& error : catalogue.unreadable) print_warning(error.what());
    for (auto& [digest, listed] : catalogue.variants) variants.push_back(std::move(listed));
  }
  std::ranges::stable_sort(variants, std::greater(), &ListedVariant::last_used);
  return variants;
}

std::vector<ListedVariant> list_reference(const Cache& cache, const std::string& reference) {
  const Candidates candidates = find_candidates(cache, reference);
  std::vector<ListedVariant> variants;
  for (const StoredVariant& stored : candidates.variants) {
    if (stored.source->store() == nullptr) variants.push_back({stored, file_name_of(reference)});
  }
  if (!variants.empty()) return variants;
  variants = list_stores(cache);
  std::erase_if(variants, [&](const ListedVariant& listed) {
    return listed.stored.variant.request().model() != candidates.model &&
           std::ranges::count(candidates.variants, listed.stored.digest, &StoredVariant::digest) == 0;
  });
  return variants;
}

void apply_filters(std::vector<ListedVariant>& variants, const Arguments& arguments, int64_t now) {
  const auto keep = [&](const auto& is_wanted) { std::erase_if(variants, std::not_fn(is_wanted)); };
  if (arguments.model_pattern) {
    keep([&](const ListedVariant& listed) { return matches(*arguments.model_pattern, listed.model_name); });
  }
  if (arguments.tag) {
    keep([&](const ListedVariant& listed) {
      return std::ranges::any_of(listed.tags, [&](const std::string& tag) { return matches(*arguments.tag, tag); });
    });
  }
  if (!arguments.targets.empty()) {
    std::set<std::string> wanted;
    for (const std::string& word : arguments.targets) {
      const TargetChoice choice = parse_target_choice(word);
      wanted.insert(choice.exact ? to_string(*choice.exact) : word);
    }
    keep([&](const ListedVariant& listed) {
      const std::string& target = listed.stored.variant.request().target();
      return wanted.contains(target) || wanted.contains(target.substr(0, target.find(':')));
    });
  }
  if (arguments.age) {
    const int64_t latest = now - parse_seconds(*arguments.age, "--unused-for") * kNanosecondsPerSecond;
    keep([&](const ListedVariant& listed) { return listed.last_used < latest; });
  }
  if (arguments.pinned) keep([](const ListedVariant& listed) { return listed.pinned; });
  if (arguments.untagged) keep([](const ListedVariant& listed) { return listed.tags.empty(); });
}

}  // namespace

void ls_command(const Arguments& arguments, Phases& /*phases*/) {
  const Cache cache = open_cache(arguments);
  std::vector<ListedVariant> variants =
      arguments.reference.empty() ? list_stores(cache) : list_reference(cache, arguments.reference);
  const bool is_empty = variants.empty() && arguments.reference.empty();
  apply_filters(variants, arguments, cache.files().now());
  if (arguments.json) {
    Json::object({{"store", cache.settings().cache}, {"variants", Json::array(variants, listing_json)}}).print();
  } else if (is_empty) {
    fmt::print(stderr, "The store {} is empty; `preheat build MODEL.onnx` adds to it.\n",
               quote(cache.settings().cache));
  } else if (variants.empty()) {
    fmt::print(stderr, "No variant matches.\n");
  } else {
    print_listing(variants, cache.stores().size() > 1);
  }
}

}  // namespace preheat::cli
