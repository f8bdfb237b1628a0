// export and import.
#include "base/error.h"
#include "cache/admission.h"
#include "cache/image.h"
#include "cache/package.h"
#include "cli/listing.h"
#include "cli/stores.h"
#include "cli/text.h"
#include "serialize/validate.h"

namespace preheat::cli {

void export_command(const Arguments& arguments, Phases& /*phases*/) {
  const std::string& path = *arguments.package;
  require_package_name(path);
  const Cache cache = open_cache(arguments);
  const std::vector<StoredVariant> variants = select_variants(cache, arguments.reference, arguments);
  const std::string manifest = save_package(cache, path, variants);
  const uint64_t bytes = user_file_system().status(path).value_or(FileStatus()).size;
  if (arguments.json) {
    return Json::object({{"package", path},
                         {"manifest", manifest},
                         {"bytes", bytes},
                         {"variants", Json::array(variants, brief_json)}})
        .print();
  }
  print_briefly(variants);
  fmt::print("Wrote {}. To run it: preheat run {} --random-inputs\n", format_bytes(bytes), shell_word(path));
}

void import_command(const Arguments& arguments, Phases& /*phases*/) {
  const Cache cache = open_cache(arguments);
  if (arguments.tag) check_new_tag(cache, *arguments.tag);
  Package package = open_package(cache, arguments.reference);
  for (StoredVariant& stored : package.variants)
    stored = admit(cache, std::move(stored), {.manifest = package.manifest});
  // Before the store is touched. The copies are then checked against their SHA-256.
  for (const StoredVariant& stored : package.variants) {
    const StoredVariant held = hold_open(stored, Verify::all);
    for (const int rank : all_ranks(held.variant)) validate_image(read_image(held, Verify::all, rank));
  }
  const std::string manifest =
      publish_to_cache(cache, package.variants, {.tag = arguments.tag.value_or(""), .copy = true});
  if (arguments.json) {
    return Json::object({{"manifest", manifest},
                         {"tag", arguments.tag},
                         {"variants", Json::array(package.variants, brief_json)}})
        .print();
  }
  print_briefly(package.variants);
  fmt::print("Imported. To run it: preheat run {}{} --random-inputs\n", arguments.tag.value_or(abbreviate(manifest)),
             store_flags(arguments));
}

}  // namespace preheat::cli
