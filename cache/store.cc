#include "cache/store.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/error.h"
#include "base/hash.h"

namespace preheat {
namespace {

constexpr std::array<std::string_view, 5> kAreaFolders = {"blobs", "variants", "manifests", "entries", "external"};
constexpr size_t kFanOutDigits = 2;
constexpr size_t kMaxTagLength = 128;
constexpr uint64_t kMaxSmallFileBytes = 64 << 20;

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

std::string choose_folder(const std::string& given) {
  if (!given.empty()) return given;
  if (auto folder = variable("PREHEAT_CACHE")) return *folder;
  if (auto folder = user_cache_folder()) return *folder;
  fail(ErrorKind::invalid, "there is no home folder to keep a store in; pass --cache DIR or set PREHEAT_CACHE");
}

std::string replace_all(std::string_view text, char from, char to) {
  std::string result(text);
  std::ranges::replace(result, from, to);
  return result;
}

std::optional<std::string> read_small_file(FileSystem& files, const std::string& path) {
  const std::unique_ptr<File> file = files.open(path);
  if (!file) return std::nullopt;
  const FileStatus status = file->status();
  if (!status.regular || status.size > kMaxSmallFileBytes) fail_damaged(path);
  return file->read();
}

template <typename Message>
std::optional<Message> read_record(FileSystem& files, const std::string& path) {
  const std::optional<std::string> bytes = read_small_file(files, path);
  if (!bytes) return std::nullopt;
  Message message;
  if (!decode_record(*bytes, message)) fail_damaged(path);
  return message;
}

template <typename Message>
std::optional<Message> read_by_digest(FileSystem& files, const std::string& path, const std::string& digest) {
  const std::optional<std::string> bytes = read_small_file(files, path);
  if (!bytes) return std::nullopt;
  Message message;
  if (sha256(*bytes) != digest || !message.ParseFromString(*bytes)) fail_damaged(path);
  if (message.format_version() > kStoreFormat) {
    fail(ErrorKind::invalid, "{} has format version {}, and this Preheat reads {}; upgrade Preheat", quote(path),
         message.format_version(), kStoreFormat);
  }
  return message;
}

}  // namespace

Store::Store(const std::string& folder, FileSystem& files)
    : folder_(choose_folder(folder)), root_(fmt::format("{}/v{}", folder_, kStoreFormat)), files_(&files) {}

std::string Store::path_of(Area area, std::string_view digest) const {
  if (!is_sha256(digest)) {
    fail(ErrorKind::corrupt, "a file in the store {} has {} where a digest belongs", quote(folder_), quote(digest));
  }
  return fmt::format("{}/{}/{}/{}", root_, kAreaFolders.at(static_cast<size_t>(area)), digest.substr(0, kFanOutDigits),
                     digest);
}

std::string Store::entry_path(std::string_view model, std::string_view key) const {
  return path_of(Area::entries, model) + "/" + file_name_of(path_of(Area::entries, key));
}

std::string Store::tag_path(std::string_view name) const {
  require_tag_name(name);
  return fmt::format("{}/tags/{}", root_, replace_all(name, '/', '%'));
}

std::optional<StoredVariant> Store::read_variant(const std::string& digest) const {
  const std::string path = path_of(Area::variants, digest);
  std::optional<pb::Variant> variant = read_by_digest<pb::Variant>(*files_, path, digest);
  if (!variant) return std::nullopt;
  if (variant->programs().empty()) fail_damaged(path);
  return StoredVariant{digest, std::move(*variant)};
}

std::optional<pb::Manifest> Store::read_manifest(const std::string& digest) const {
  return read_by_digest<pb::Manifest>(*files_, path_of(Area::manifests, digest), digest);
}

std::optional<pb::Entry> Store::read_entry(std::string_view model, std::string_view key) const {
  return read_record<pb::Entry>(*files_, entry_path(model, key));
}

std::optional<StoredVariant> Store::read_variant_for(std::string_view model, std::string_view key) const {
  const std::optional<pb::Entry> entry = read_entry(model, key);
  if (!entry) return std::nullopt;
  std::optional<StoredVariant> stored = read_variant(entry->variant());
  if (stored && (stored->variant.key() != key || stored->variant.request().model() != model)) {
    fail_damaged(entry_path(model, key));
  }
  return stored;
}

std::optional<pb::Tag> Store::read_tag(std::string_view name) const {
  std::optional<pb::Tag> tag = read_record<pb::Tag>(*files_, tag_path(name));
  if (tag && tag->history().empty()) fail_damaged(tag_path(name));
  return tag;
}

std::optional<pb::ExternalFiles> Store::read_external_files(std::string_view onnx_digest) const {
  return read_record<pb::ExternalFiles>(*files_, path_of(Area::external_files, onnx_digest));
}

std::vector<std::string> Store::list_digests(Area area, std::string_view prefix) const {
  const std::string folder = fmt::format("{}/{}", root_, kAreaFolders.at(static_cast<size_t>(area)));
  const std::vector<std::string> groups =
      prefix.size() < kFanOutDigits ? files_->list(folder) : std::vector{std::string(prefix.substr(0, kFanOutDigits))};
  std::vector<std::string> digests;
  for (const std::string& group : groups) {
    for (std::string& name : files_->list(folder + "/" + group)) {
      if (is_sha256(name) && name.starts_with(group) && name.starts_with(prefix)) digests.push_back(std::move(name));
    }
  }
  return digests;
}

std::vector<std::string> Store::list_keys(std::string_view model) const {
  std::vector<std::string> keys = files_->list(path_of(Area::entries, model));
  std::erase_if(keys, [](const std::string& name) { return !is_sha256(name); });
  return keys;
}

std::vector<std::string> Store::list_tags() const {
  std::vector<std::string> names;
  for (const std::string& file_name : files_->list(root_ + "/tags")) {
    std::string name = replace_all(file_name, '%', '/');
    if (is_tag_name(name)) names.push_back(std::move(name));
  }
  std::ranges::sort(names);
  return names;
}

void Store::note_use(const pb::Variant& variant) const {
  try {
    files_->set_modified(entry_path(variant.request().model(), variant.key()), files_->now());
  } catch (const FileError&) {
    // A read-only store, or a variant with no entry.
  }
}

std::optional<std::string> user_cache_folder() {
  if (auto folder = variable("XDG_CACHE_HOME")) return *folder + "/preheat";
  if (auto folder = variable("HOME")) return *folder + "/.cache/preheat";
  return std::nullopt;
}

bool is_tag_name(std::string_view name) {
  const auto is_letter = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
  };
  const auto is_allowed = [&](char c) { return is_letter(c) || std::string_view(".-:/@+").find(c) != name.npos; };
  const bool is_other_reference =
      name.ends_with(".onnx") || name.ends_with(".heat") || name.starts_with("sha256:") || is_sha256(name);
  return !name.empty() && name.size() <= kMaxTagLength && is_letter(name[0]) && std::ranges::all_of(name, is_allowed) &&
         !is_other_reference;
}

void require_tag_name(std::string_view name) {
  if (is_tag_name(name)) return;
  fail(ErrorKind::invalid,
       "{} cannot be a tag; use up to {} letters, digits and _ . - : / @ +, starting with a letter or a digit, that "
       "look like neither a digest nor an .onnx or .heat file",
       quote(name), kMaxTagLength);
}

std::string encode_record(const google::protobuf::MessageLite& message) {
  const std::string bytes = message.SerializeAsString();
  return bytes + xxh3(bytes);
}

bool decode_record(std::string_view bytes, google::protobuf::MessageLite& message) {
  if (bytes.size() < kXxh3Digits) return false;
  const std::string_view body = bytes.substr(0, bytes.size() - kXxh3Digits);
  return bytes.ends_with(xxh3(body)) && message.ParseFromArray(body.data(), static_cast<int>(body.size()));
}

void fail_damaged(const std::string& path) {
  fail(ErrorKind::corrupt, "the stored file {} is damaged; `preheat build` of the same model and options repairs it",
       quote(path));
}

}  // namespace preheat
