#include "cli/stores.h"

#include "base/error.h"
#include "cache/counts.h"
#include "cache/image.h"
#include "cache/package.h"
#include "cli/options.h"
#include "cli/signals.h"
#include "cli/text.h"
#include "manage/gc.h"

namespace preheat::cli {

Cache open_cache(const Arguments& arguments) { return Cache(read_settings(arguments.settings)); }

void report_left_out(const Cache& cache) {
  if (cache.stores().empty()) {
    if (cache.left_out().empty()) cache.writable();
    const Miss& first = cache.left_out()[0];
    throw Error(first.kind() == ErrorKind::miss ? ErrorKind::failed : first.kind(), first.what());
  }
  for (const Miss& store : cache.left_out()) print_warning(store.what());
}

std::string store_flags(const Arguments& arguments) {
  std::string flags;
  for (const auto& [name, flag] :
       {std::pair("config", "--config"), {"cache", "--cache"}, {"read_only_caches", "--read-only-cache"}}) {
    for (const std::string& value : arguments.settings.at(name))
      flags += fmt::format(" {} {}", flag, shell_word(value));
  }
  return flags;
}

void write_to_store(const Cache& cache, const std::function<void()>& write) {
  try {
    write();
  } catch (const FileError& error) {
    count_failed_write(cache);
    fail(ErrorKind::failed, "{}; {}, or pick another store with --cache DIR", error.what(),
         error.is_disk_full() ? "free space with `preheat gc --max-size SIZE`"
                              : "check the permissions and the free space there");
  }
}

std::vector<StoredVariant> select_variants(const Cache& cache, const std::string& reference,
                                           const Arguments& arguments) {
  const ParsedOptions options = parse_options(arguments);
  const Candidates candidates = find_candidates(cache, reference);
  if (!candidates.damage.empty()) throw Error(ErrorKind::corrupt, candidates.damage);
  std::vector<StoredVariant> variants =
      filter_variants(candidates, {.target = single_target(arguments), .options = options.program});
  if (variants.empty()) {
    throw Miss(MissCause::absent, fmt::format("{} has no stored variant{}; `preheat explain` says why",
                                              quote(reference), candidates.variants.empty() ? "" : " that fits"));
  }
  for (StoredVariant& stored : variants) stored = hold_open(stored, cache.settings().verify);
  return variants;
}

std::string publish_to_cache(const Cache& cache, std::span<const StoredVariant> variants, SetOptions options) {
  const Store store = cache.writable();
  options.while_working = fail_if_interrupted;
  std::string manifest;
  write_to_store(cache, [&] {
    const InterruptGuard guard;
    if (cache.settings().shared) share_store(store);
    manifest = publish_set(store, variants, options);
  });
  keep_size_limit(cache, variants, print_warning);
  return manifest;
}

void require_package_name(const std::string& path) {
  if (!path.ends_with(".heat")) {
    fail(ErrorKind::invalid, "{} cannot be a package's name; end it in .heat", quote(path));
  }
  if (!user_file_system().is_writable(folder_of(path))) {
    fail(ErrorKind::invalid, "cannot write {}: the folder {} is missing or read-only", quote(path),
         quote(folder_of(path)));
  }
}

std::string save_package(const std::string& path, std::span<const StoredVariant> variants) {
  const InterruptGuard guard;
  return write_package(path, variants, fail_if_interrupted);
}

}  // namespace preheat::cli
