#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "signature.pb.h"
#include "store.pb.h"

namespace preheat {

class Store;

// Which weight packs are checked against their checksums. The program and the code always are.
enum class Verify {
  code,     // none
  changed,  // those whose files the memo does not vouch for
  all,
};

using Blobs = google::protobuf::RepeatedPtrField<pb::Blob>;

// Where a variant's blobs are: a store or a package. A missing blob is ErrorKind::miss, and a damaged one
// ErrorKind::corrupt.
class BlobSource {
 public:
  virtual ~BlobSource() = default;

  // The store's folder or the package's path.
  virtual const std::string& location() const = 0;
  // Null for a package.
  virtual const Store* store() const = 0;

  // False for one that is not there to be read, as the programs of ranks that were never pulled are not.
  virtual bool has(const pb::Blob& /*blob*/) const { return true; }
  // A private, checked copy, so that the bytes that are used are those that were checked.
  virtual Bytes read(const pb::Blob& blob) const = 0;
  // In place. Removing the files afterwards does no harm.
  virtual std::vector<Bytes> map(const Blobs& blobs, Verify verify) const = 0;

  // Those on a variant or a manifest, unchecked. Empty if there are none, or if their record is damaged.
  virtual pb::Signatures signatures(const std::string& digest) const = 0;
  // The same blobs, checked by SHA-256 whatever `verify` asks, since whoever can write a blob can match its XXH3.
  virtual std::shared_ptr<const BlobSource> guarded() const = 0;
};

std::shared_ptr<const BlobSource> blobs_of(const Store& store);

// What a guarded source throws.
[[noreturn]] void fail_altered(const pb::Blob& blob, const std::string& location);

struct StoredVariant {
  std::string digest;
  pb::Variant variant;
  std::shared_ptr<const BlobSource> source;
};

// Its programs, parts and outline.
Blobs blobs_named_by(const pb::Variant& variant);
uint64_t stored_bytes(const pb::Variant& variant);

pb::Blob describe_blob(std::string_view bytes);

}  // namespace preheat
