#include "cli/lock_file.h"

#include <unistd.h>

#include "base/error.h"
#include "base/hash.h"
#include "cache/store.h"
#include "cli/signals.h"
#include "cli/strict_json.h"

namespace preheat::cli {
namespace {

using nlohmann::json;
using Manifests = std::map<std::string, std::string>;

constexpr int kLockVersion = 1;
constexpr size_t kMostLockBytes = 16 << 20;

json read_json(const std::string& path) {
  const Bytes bytes = read_user_file(path);
  if (bytes.view.size() > kMostLockBytes) fail(ErrorKind::invalid, "it is larger than 16 MiB; is it the right file?");
  return parse_strict_json(bytes.view);
}

void add_tags(const json& file, Manifests& manifests) {
  if (!file.contains("version") || !file["version"].is_number() || !file.contains("tags") ||
      !file["tags"].is_object()) {
    fail(ErrorKind::invalid,
         "it needs the fields 'version', a number, and 'tags'; `preheat build -f PROJECT.json` writes such a file");
  }
  if (file["version"] != kLockVersion) {
    fail(ErrorKind::invalid, "it has version {}, and this Preheat reads version {}; upgrade Preheat",
         printable(file["version"].dump()), kLockVersion);
  }
  for (const auto& [name, tag] : file["tags"].items()) {
    require_tag_name(name);
    if (!tag.contains("manifest") || !tag["manifest"].is_string() || !is_sha256(tag["manifest"].get<std::string>())) {
      fail(ErrorKind::invalid, "the tag {} needs the field 'manifest', a whole digest; build the project again",
           quote(name));
    }
    const std::string manifest = tag["manifest"];
    if (manifests.try_emplace(name, manifest).first->second == manifest) continue;
    fail(ErrorKind::invalid, "an earlier file gives the tag {} another manifest; keep one", quote(name));
  }
}

void add_file(const std::string& given, Manifests& manifests) {
  std::string path = given;
  try {
    json file = read_json(path);
    if (file.contains("models")) {
      path = lock_path_for(given);
      if (!user_file_system().status(path)) {
        fail(ErrorKind::invalid,
             "it is missing; `preheat build -f` writes it, or one for each shard, which -f takes together");
      }
      file = read_json(path);
    }
    add_tags(file, manifests);
  } catch (const Error& error) {
    fail(error.kind(), "the lock file {}: {}", quote(path), error.what());
  }
}

}  // namespace

std::string lock_path_for(const std::string& project_path, const std::string& part) {
  constexpr std::string_view kExtension = ".json";
  return project_path.substr(0, project_path.size() - (project_path.ends_with(kExtension) ? kExtension.size() : 0)) +
         part + ".lock";
}

void write_lock_file(const std::string& path, const std::map<std::string, LockedTag>& tags) {
  nlohmann::ordered_json file = {{"version", kLockVersion}, {"tags", nlohmann::ordered_json::object()}};
  for (const auto& [name, tag] : tags) {
    nlohmann::ordered_json& locked = file["tags"][name] = {{"model", tag.model}, {"manifest", tag.manifest}};
    for (const StoredVariant& stored : tag.variants) {
      locked["variants"].push_back({{"target", stored.variant.request().target()}, {"digest", stored.digest}});
    }
  }
  FileSystem& files = user_file_system();
  const std::string real_path = files.resolve(path).value_or(path);
  const std::string draft = fmt::format("{}.{}.tmp", real_path, getpid());
  const InterruptGuard guard;
  try {
    const std::unique_ptr<File> written = files.create(draft, FileSystem::Mode::truncate);
    written->append(file.dump(2) + "\n");
    written->sync();
    files.rename(draft, real_path);
  } catch (const FileError& error) {
    files.remove(draft);
    throw FileError("write", path, error.error_number());
  }
}

Manifests read_lock_files(std::vector<std::string> paths, std::string only) {
  // One -f takes all that a shell makes of *.lock, and so a tag that follows it too.
  if (const std::string& last = paths.back(); only.empty() && paths.size() > 1 && !last.ends_with(".lock") &&
                                              !last.ends_with(".json") &&
                                              !user_file_system().status(last).value_or(FileStatus()).regular) {
    only = last;
    paths.pop_back();
  }
  Manifests manifests;
  for (const std::string& path : paths) add_file(path, manifests);
  if (only.empty()) return manifests;
  if (!manifests.contains(only))
    fail(ErrorKind::invalid, "{} is no tag of the lock file; leave it out for all of them", quote(only));
  return {{only, manifests.at(only)}};
}

}  // namespace preheat::cli
