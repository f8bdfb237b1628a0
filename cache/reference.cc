#include "base/error.h"
#include "base/hash.h"
#include "cache/lookup.h"
#include "cache/model_files.h"

namespace preheat {
namespace {

constexpr size_t kShortestPrefix = 4;

// Calls `read`, and notes damage instead of throwing it: with the model at hand, it can be repaired.
template <typename Read>
auto skipping_damage(Candidates& found, Read read) -> decltype(read()) {
  try {
    return read();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::corrupt) throw;
    found.damage = error.what();
    return std::nullopt;
  }
}

void add_model(const Store& store, Candidates& found) {
  found.is_model = true;
  ModelFiles model(store, found.reference);
  // Without this record a model with external data gets a digest that nothing is filed under, and so misses.
  if (const auto external = skipping_damage(found, [&] { return store.read_external_files(model.onnx_digest()); })) {
    model.add_external_data(std::vector<std::string>(external->locations().begin(), external->locations().end()));
  }
  const std::string digest = model.digest();
  for (const std::string& key : store.list_keys(digest)) {
    if (auto stored = skipping_damage(found, [&] { return store.read_variant_for(digest, key); })) {
      found.variants.push_back(std::move(*stored));
    }
  }
}

bool add_manifest(const Store& store, const std::string& digest, Candidates& found) {
  const std::optional<pb::Manifest> manifest = store.read_manifest(digest);
  if (!manifest) return false;
  found.manifest = digest;
  for (const pb::Manifest::Item& item : manifest->items()) {
    if (auto stored = store.read_variant(item.variant())) found.variants.push_back(std::move(*stored));
  }
  return true;
}

bool add_tag(const Store& store, Candidates& found) {
  const std::optional<pb::Tag> tag = is_tag_name(found.reference) ? store.read_tag(found.reference) : std::nullopt;
  if (!tag) return false;
  const std::string& manifest = tag->history().rbegin()->manifest();
  if (!add_manifest(store, manifest, found)) {
    fail(ErrorKind::miss, "the tag {} points to the manifest {}, which is missing from the store; build it again",
         quote(found.reference), abbreviate(manifest));
  }
  return true;
}

std::string complete_prefix(const Store& store, const std::string& prefix) {
  std::vector<std::string> digests = store.list_digests(Area::manifests, prefix);
  for (std::string& digest : store.list_digests(Area::variants, prefix)) digests.push_back(std::move(digest));
  if (digests.size() > 1) {
    fail(ErrorKind::invalid, "{} starts {} digests, such as {} and {}; give more of it", quote(prefix), digests.size(),
         digests[0], digests[1]);
  }
  return digests.empty() ? "" : digests[0];
}

bool add_digest(const Store& store, Candidates& found) {
  const std::string prefix = found.reference.substr(found.reference.starts_with("sha256:") ? 7 : 0);
  if (prefix.size() < kShortestPrefix || !is_hex(prefix)) return false;
  const std::string digest = is_sha256(prefix) ? prefix : complete_prefix(store, prefix);
  if (digest.empty()) return false;
  if (add_manifest(store, digest, found)) return true;
  std::optional<StoredVariant> stored = store.read_variant(digest);
  if (stored) found.variants.push_back(std::move(*stored));
  return stored.has_value();
}

bool is_file(const Store& store, const std::string& path) {
  try {
    const std::optional<FileStatus> status = store.files().status(path);
    return status && status->regular;
  } catch (const FileError&) {
    return false;
  }
}

}  // namespace

Candidates find_candidates(const Store& store, const std::string& reference) {
  Candidates found = {.reference = reference};
  if (add_tag(store, found) || add_digest(store, found)) return found;
  if (!reference.ends_with(".onnx") && !is_file(store, reference)) {
    fail(ErrorKind::miss, "{} is not a file, nor a tag or digest in the store {}; `preheat ls` lists what is there",
         quote(reference), quote(store.folder()));
  }
  add_model(store, found);
  return found;
}

}  // namespace preheat
