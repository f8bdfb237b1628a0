#include "manage/check.h"

#include <algorithm>

#include "base/error.h"
#include "cache/image.h"
#include "cache/memo.h"
#include "cache/publish.h"
#include "serialize/format.h"
#include "serialize/validate.h"

namespace preheat {
namespace {

// What is wrong, if anything.
using Problem = std::optional<std::string>;

class Checker {
 public:
  Checker(const Store& store, const CheckHooks& hooks) : store_(store), hooks_(hooks) {}

  // Nothing if it is missing. Each file is hashed once.
  const std::optional<pb::Blob>& hash_blob(const std::string& digest) {
    const auto [known, is_new] = blobs_.try_emplace(digest);
    const auto file = is_new ? store_.files().open(store_.path_of(Area::blobs, digest)) : nullptr;
    if (!file) return known->second;
    const FileStatus status = file->status();
    known->second = status.regular ? describe_blob(file->map().view) : pb::Blob();
    // Damage that changed no time, once found, must stop every later load.
    if (known->second->sha256() != digest) Memo(store_).forget(status);
    return known->second;
  }

  Problem check_variant(const StoredVariant& stored) {
    try {
      const std::vector<int> ranks = ranks_at_hand(stored);
      for (const pb::Blob& blob : blobs_of_ranks(stored, ranks)) {
        const std::optional<pb::Blob>& found = hash_blob(blob.sha256());
        if (!found || found->sha256() != blob.sha256() || found->xxh3() != blob.xxh3() ||
            found->size() != blob.size()) {
          return fmt::format("its blob {} is {}", abbreviate(blob.sha256()), found ? "damaged" : "missing");
        }
      }
      std::vector<pb::Program> programs;
      for (const int rank : ranks) {
        ProgramImage image = read_image(stored, Verify::code, rank);
        validate_image(image);
        if (hooks_.check_program) hooks_.check_program(image);
        programs.push_back(std::move(image.program));
      }
      if (hooks_.check_ranks && std::ssize(programs) == stored.variant.programs_size()) hooks_.check_ranks(programs);
    } catch (const FileError&) {
      throw;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::invalid) throw;  // a later Preheat's, and no damage
      return error.what();
    }
    return std::nullopt;
  }

 private:
  const Store& store_;
  const CheckHooks& hooks_;
  std::map<std::string, std::optional<pb::Blob>> blobs_;
};

// Others may collect the file and build it again meanwhile. But it is removed before those that it names and added
// after them, so a problem is real if it shows while one and the same file stays in place.
void add_if_lasting(CheckReport& report, const Store& store, const std::string& path,
                    const std::function<Problem()>& look) {
  FileSystem& files = store.files();
  const std::unique_ptr<File> held = files.open(path);  // so that no new file gets its inode
  const std::optional<FileStatus> before = files.status(path);
  Problem problem = held && before ? look() : std::nullopt;
  const std::optional<FileStatus> after = problem ? files.status(path) : std::nullopt;
  if (problem && before && after && after->inode == before->inode) report.damage.push_back({path, std::move(*problem)});
}

void check_blobs(CheckReport& report, const Store& store, Checker& checker, const CheckHooks& hooks) {
  const std::vector<std::string> digests = store.list_digests(Area::blobs);
  for (const std::string& digest : digests) {
    if (hooks.progress) hooks.progress(report.blobs, digests.size());
    const std::optional<pb::Blob>& blob = checker.hash_blob(digest);
    if (!blob) continue;
    ++report.blobs;
    report.blob_bytes += blob->size();
    if (blob->sha256() == digest) continue;
    report.damage.push_back(
        {store.path_of(Area::blobs, digest), fmt::format("the blob {} does not have its digest", abbreviate(digest))});
  }
}

void check_entries(CheckReport& report, const Store& store) {
  for (const std::string& model : store.list_digests(Area::entries)) {
    for (const std::string& key : store.list_keys(model)) {
      add_if_lasting(report, store, store.entry_path(model, key), [&]() -> Problem {
        if (unless_damaged([&] { return store.read_variant_for(model, key); })) return std::nullopt;
        return fmt::format("the entry for the key {} leads to no variant that has that key", abbreviate(key));
      });
    }
  }
}

// Whether the tag has a variant, and none that `is_bad`. Others may be absent: `rm` took them, or they never came.
bool is_sound(const Catalogue& catalogue, const std::string& tag,
              const std::function<bool(const std::string&)>& is_bad) {
  if (catalogue.variants_of(tag).empty()) return false;
  const auto& items = catalogue.manifests.at(catalogue.tags.at(tag)).items();
  return std::none_of(items.begin(), items.end(), [&](const auto& item) { return is_bad(item.variant()); });
}

bool leads_to_a_variant(const Store& store, const std::string& name) {
  const std::optional<pb::Tag> tag = unless_damaged([&] { return store.read_tag(name); });
  const auto manifest =
      tag ? unless_damaged([&] { return store.read_manifest(current_manifest(*tag)); }) : std::nullopt;
  const auto is_stored = [&](const pb::Manifest::Item& item) {
    return unless_damaged([&] { return store.read_variant(item.variant()); }).has_value();
  };
  return manifest && std::any_of(manifest->items().begin(), manifest->items().end(), is_stored);
}

void check_tags_and_pins(CheckReport& report, const Store& store, const Catalogue& catalogue) {
  for (const auto& [name, manifest] : catalogue.tags) {
    add_if_lasting(report, store, store.tag_path(name), [&]() -> Problem {
      if (leads_to_a_variant(store, name)) return std::nullopt;
      return fmt::format("the tag {} leads to no variant", quote(name));
    });
  }
  for (const std::string& digest : store.list_digests(Area::pins)) {
    add_if_lasting(report, store, store.path_of(Area::pins, digest), [&]() -> Problem {
      if (store.files().status(store.path_of(Area::variants, digest))) return std::nullopt;
      return fmt::format("the pinned variant {} is missing", abbreviate(digest));
    });
  }
}

void check_external_files(CheckReport& report, const Store& store, const Catalogue& catalogue) {
  // The record is in place before the entry, and goes after it.
  for (const auto& [digest, listed] : catalogue.variants) {
    const pb::Variant& variant = listed.stored.variant;
    if (!variant.has_external() || !listed.has_entry) continue;
    add_if_lasting(report, store, store.entry_path(variant.request().model(), variant.key()), [&]() -> Problem {
      if (store.files().status(store.path_of(Area::external_files, variant.external().onnx()))) return std::nullopt;
      return fmt::format("the list of external files for {} is missing", quote(listed.model_name));
    });
  }
  for (const std::string& digest : store.list_digests(Area::external_files)) {
    add_if_lasting(report, store, store.path_of(Area::external_files, digest), [&]() -> Problem {
      if (unless_damaged([&] { return store.read_external_files(digest); })) return std::nullopt;
      return fmt::format("the list of external files for {} is damaged", abbreviate(digest));
    });
  }
}

void check_signatures(CheckReport& report, const Store& store) {
  for (const std::string& digest : store.list_digests(Area::signatures)) {
    add_if_lasting(report, store, store.path_of(Area::signatures, digest), [&]() -> Problem {
      if (unless_damaged([&] { return store.read_signatures(digest); })) return std::nullopt;
      return fmt::format("the signatures on {} are damaged; sign it again", abbreviate(digest));
    });
  }
}

Swept drop_damage(const Store& store, const CheckReport& report, const CheckHooks& hooks) {
  std::set<std::string> suspects;
  for (const Damage& damage : report.damage) suspects.insert(damage.path);
  Sweep sweep(store, false);
  const Catalogue& catalogue = sweep.catalogue();
  Checker checker(store, hooks);
  for (const auto& [digest, listed] : catalogue.variants) {
    if (suspects.contains(store.path_of(Area::variants, digest)) && checker.check_variant(listed.stored)) {
      sweep.drop_variant(digest, "as damaged, by `preheat verify --repair`,");
    }
  }
  const auto is_bad = [&](const std::string& digest) {
    return catalogue.variants.contains(digest) ? sweep.is_dropped(digest)
                                               : suspects.contains(store.path_of(Area::variants, digest));
  };
  for (const std::string& tag : store.list_tags()) {
    if (!catalogue.tags.contains(tag) || !is_sound(catalogue, tag, is_bad)) sweep.drop_tag(tag);
  }
  for (const std::string& digest : store.list_digests(Area::pins)) {
    if (!catalogue.variants.contains(digest) || sweep.is_dropped(digest)) sweep.drop_pin(digest);
  }
  return std::move(sweep).finish();
}

}  // namespace

CheckReport check_store(const Store& store, const CheckHooks& hooks) {
  CheckReport report;
  if (!store.exists()) return report;
  const Catalogue catalogue = read_catalogue(store);
  if (!catalogue.unreadable.empty()) throw catalogue.unreadable[0];
  report.variants = catalogue.variants.size();
  report.tags = catalogue.tags.size();
  for (const Damage& damage : catalogue.damage) {
    report.damage.push_back({damage.path, fmt::format("the file {} is damaged", quote(damage.path))});
  }

  Checker checker(store, hooks);
  check_blobs(report, store, checker, hooks);
  for (const auto& [digest, listed] : catalogue.variants) {
    if (!checker.check_variant(listed.stored)) continue;
    add_if_lasting(report, store, store.path_of(Area::variants, digest), [&]() -> Problem {
      const Problem problem = Checker(store, hooks).check_variant(listed.stored);
      if (!problem) return std::nullopt;
      return fmt::format("the variant {} of {} cannot run: {}", abbreviate(digest), quote(listed.model_name), *problem);
    });
  }
  check_entries(report, store);
  check_external_files(report, store, catalogue);
  check_tags_and_pins(report, store, catalogue);
  check_signatures(report, store);
  std::set<std::string> paths;
  std::erase_if(report.damage, [&](const Damage& damage) { return !paths.insert(damage.path).second; });
  return report;
}

Swept repair_store(const Store& store, const CheckReport& report, const CheckHooks& hooks) {
  if (!store.exists()) return {};
  Swept swept = drop_damage(store, report, hooks);
  Transaction transaction(store);
  transaction.lock();
  const Catalogue catalogue = read_catalogue(store);
  if (!catalogue.unreadable.empty()) throw catalogue.unreadable[0];
  for (const auto& [digest, listed] : catalogue.variants) {
    add_missing_records(transaction, listed.stored);
    transaction.commit();
  }
  for (const std::string& digest : store.list_digests(Area::signatures)) {
    if (unless_damaged([&] { return store.read_signatures(digest); })) continue;
    remove_tree(store.files(), store.path_of(Area::signatures, digest));
  }
  StoreWriter(store).apply_permissions(store.root());
  Memo(store).tidy();
  return swept;
}

}  // namespace preheat
