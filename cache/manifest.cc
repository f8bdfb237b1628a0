#include "cache/manifest.h"

#include <map>

#include "base/error.h"
#include "base/hash.h"
#include "cache/store.h"

namespace preheat {

std::string encode_manifest(std::span<const StoredVariant> variants) {
  pb::Manifest manifest;
  manifest.set_format_version(kStoreFormat);
  std::map<std::string, std::string> targets;
  for (const StoredVariant& stored : variants) {
    manifest.set_model(stored.variant.request().model());
    targets[stored.digest] = stored.variant.request().target();
  }
  for (const auto& [digest, target] : targets) {
    pb::Manifest::Item& item = *manifest.add_items();
    item.set_variant(digest);
    item.set_target(target);
  }
  return manifest.SerializeAsString();
}

// Fields that a later Preheat added have higher numbers, and protobuf writes unknown fields last, so they survive.
std::string encode_variant(const StoredVariant& stored) {
  std::string bytes = stored.variant.SerializeAsString();
  if (sha256(bytes) != stored.digest) {
    fail(ErrorKind::corrupt, "the variant {} in {} is not encoded as Preheat encodes it; build the model again",
         abbreviate(stored.digest), quote(stored.source->location()));
  }
  return bytes;
}

}  // namespace preheat
