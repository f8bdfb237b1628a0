#include "cli/stores.h"

#include <filesystem>
#include <set>

#include "base/error.h"
#include "cache/admission.h"
#include "cache/counts.h"
#include "cache/image.h"
#include "cache/package.h"
#include "cli/listing.h"
#include "cli/options.h"
#include "cli/signals.h"
#include "cli/text.h"
#include "manage/gc.h"

namespace preheat::cli {
namespace {

// A shorter run of hex digits, such as a year, can start a digest by chance.
constexpr size_t kShortestMeantDigest = 10;

// A store that cannot be read is a miss to a look-up, and a failure to any other command.
[[noreturn]] void fail_for(const Miss& left_out) {
  throw Error(left_out.kind() == ErrorKind::miss ? ErrorKind::failed : left_out.kind(), left_out.what());
}

std::string advise_on(const TargetChoice& missing, const Candidates& candidates, bool is_remote) {
  for (const StoredVariant& stored : candidates.variants) {
    const std::string& target = stored.variant.request().target();
    if (missing.exact && target != to_string(*missing.exact) && runs_on(target, *missing.exact))
      return fmt::format("--target is exact, and --target {} names one that such a machine runs", target);
  }
  return is_remote ? "`preheat build --push` adds one" : "`preheat explain` says why";
}

}  // namespace

Cache open_cache(const Arguments& arguments) { return Cache(read_settings(arguments.settings)); }

void report_left_out(const Cache& cache) {
  if (cache.stores().empty()) {
    if (cache.left_out().empty()) cache.writable();
    fail_for(cache.left_out()[0]);
  }
  for (const Miss& store : cache.left_out()) print_warning(store.what());
}

Store writable_store(const Cache& cache) {
  const bool is_usable = !cache.stores().empty() && cache.is_writable(cache.stores()[0]);
  if (!is_usable && !cache.settings().cache.empty()) fail_for(cache.left_out().at(0));
  return cache.writable();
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

void change_store(const Cache& cache, const std::function<void()>& change) {
  const Store store = writable_store(cache);
  write_to_store(cache, [&] {
    change();
    if (cache.settings().shared && store.exists()) share_store(store);
  });
}

std::vector<StoredVariant> variants_with(const Candidates& candidates, std::span<const TargetChoice> targets,
                                         const ProgramOptions& options) {
  std::set<std::string> digests;
  for (const TargetChoice& target : targets) {
    for (const StoredVariant& stored : filter_variants(candidates, {.target = target, .options = options})) {
      digests.insert(stored.digest);
    }
  }
  std::vector<StoredVariant> variants = candidates.variants;
  std::erase_if(variants, [&](const StoredVariant& stored) { return !digests.contains(stored.digest); });
  return variants;
}

std::vector<StoredVariant> select_among(const Candidates& candidates, const Arguments& arguments,
                                        const std::string& remote) {
  const ParsedOptions options = parse_options(arguments);
  const std::vector<TargetChoice> targets = all_targets(arguments);
  if (!candidates.damage.empty()) throw Error(ErrorKind::corrupt, candidates.damage);
  // A package or a tag that lacked a target which was asked for would be found out only where it runs.
  for (size_t i = 0; i < targets.size(); ++i) {
    if (!variants_with(candidates, {&targets[i], 1}, options.program).empty()) continue;
    throw Miss(MissCause::absent,
               fmt::format("{} has no {}{}{}{}; {}", quote(candidates.reference),
                           remote.empty() ? "stored variant" : "variant on " + remote,
                           candidates.variants.empty() ? "" : " that fits",
                           arguments.targets.empty() ? "" : " for " + arguments.targets[i],
                           candidates.variants.empty() ? "" : " (it has " + list_targets(candidates.variants) + ")",
                           advise_on(targets[i], candidates, !remote.empty())));
  }
  return variants_with(candidates, targets, options.program);
}

std::vector<StoredVariant> select_variants(const Cache& cache, const Candidates& candidates,
                                           const Arguments& arguments) {
  std::vector<StoredVariant> variants = select_among(candidates, arguments);
  for (StoredVariant& stored : variants) stored = hold_open(stored, cache.settings().verify, ranks_at_hand(stored));
  return variants;
}

std::vector<StoredVariant> select_variants(const Cache& cache, const std::string& reference,
                                           const Arguments& arguments) {
  for (const Miss& store : cache.left_out()) print_warning(store.what());
  return select_variants(cache, find_candidates(cache, reference), arguments);
}

std::string publish_to_cache(const Cache& cache, std::span<const StoredVariant> variants, SetOptions options) {
  const Store store = writable_store(cache);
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

std::string publish_tag(const Cache& cache, std::span<const StoredVariant> variants, const std::string& tag) {
  return publish_to_cache(cache, variants,
                          {.tag = tag, .signatures = sign_set(Signer(cache.settings()), variants, tag)});
}

void check_new_tag(const Cache& cache, const std::string& name) {
  require_tag_name(name);
  if (name.size() >= kShortestMeantDigest && digest_prefix(name)) {
    for (const Store& store : cache.stores()) {
      if (store.list_digests(Area::manifests, name).empty() && store.list_digests(Area::variants, name).empty())
        continue;
      fail(ErrorKind::invalid,
           "{} starts a stored digest, which a tag of that name would hide; pick another name, which comes last in "
           "`preheat tag REF NAME`",
           quote(name));
    }
  }
  if (std::error_code unreadable; std::filesystem::is_regular_file(name, unreadable)) {
    print_warning(fmt::format("the tag {0} hides the file of that name; write the file as ./{1}", quote(name), name));
  }
}

void require_package_name(const std::string& path) {
  if (!path.ends_with(".heat")) {
    fail(ErrorKind::invalid, "{} cannot be a package's name; end it in .heat", quote(path));
  }
  if (!user_file_system().is_writable(folder_of(path))) {
    fail(ErrorKind::invalid, "cannot write {}: the folder {} is missing or read-only", quote(path),
         quote(folder_of(path)));
  }
  if (const std::optional<FileStatus> status = user_file_system().status(path); status && !status->regular) {
    fail(ErrorKind::invalid, "{} is not a regular file; name a file for the package", quote(path));
  }
}

std::string save_package(const Cache& cache, const std::string& path, std::span<const StoredVariant> variants) {
  const InterruptGuard guard;
  return write_package(path, variants, fail_if_interrupted, user_file_system(),
                       sign_set(Signer(cache.settings()), variants, ""));
}

}  // namespace preheat::cli
