#include "cache/blob_source.h"

#include "base/error.h"
#include "base/hash.h"
#include "cache/memo.h"
#include "cache/miss.h"
#include "cache/store.h"

namespace preheat {
namespace {

class StoreBlobs final : public BlobSource {
 public:
  StoreBlobs(Store store, bool is_guarded) : store_(std::move(store)), is_guarded_(is_guarded) {}

  const std::string& location() const override { return store_.folder(); }
  const Store* store() const override { return &store_; }

  bool has(const pb::Blob& blob) const override {
    return store_.files().status(store_.path_of(Area::blobs, blob.sha256())).has_value();
  }

  Bytes read(const pb::Blob& blob) const override {
    const std::string path = store_.path_of(Area::blobs, blob.sha256());
    Bytes bytes = Bytes::own(open(path, blob).file->read());
    if (is_guarded_ && sha256(bytes.view) != blob.sha256()) fail_altered(blob, location());
    if (xxh3(bytes.view) != blob.xxh3()) fail_damaged(path);
    return bytes;
  }

  std::vector<Bytes> map(const Blobs& blobs, Verify verify) const override {
    if (is_guarded_) return map_guarded(blobs, verify);
    const Memo memo(store_);
    std::vector<FileStatus> statuses;
    const bool is_joint = verify == Verify::changed && blobs.size() > 1;
    if (is_joint) {
      std::vector<Bytes> mapped = map_each(blobs, Verify::code, memo, statuses);
      if (memo.vouches_for_all(blobs, statuses)) return mapped;
    }
    std::vector<Bytes> mapped = map_each(blobs, verify, memo, statuses);
    if (is_joint) memo.join_records(store_.path_of(Area::blobs, blobs[0].sha256()), blobs, statuses);
    return mapped;
  }

  pb::Signatures signatures(const std::string& digest) const override {
    return unless_damaged([&] { return store_.read_signatures(digest); }).value_or(pb::Signatures());
  }

  std::shared_ptr<const BlobSource> guarded() const override { return std::make_shared<StoreBlobs>(store_, true); }

 private:
  std::vector<Bytes> map_guarded(const Blobs& blobs, Verify verify) const {
    const Memo memo = Memo::private_to_user(store_.files());
    std::vector<Bytes> mapped;
    for (const pb::Blob& blob : blobs) {
      const OpenFile opened = open(store_.path_of(Area::blobs, blob.sha256()), blob);
      mapped.push_back(opened.file->map());
      if (!memo.prove_blob(opened, blob, mapped.back().view, verify)) fail_altered(blob, location());
    }
    return mapped;
  }

  std::vector<Bytes> map_each(const Blobs& blobs, Verify verify, const Memo& memo,
                              std::vector<FileStatus>& statuses) const {
    statuses.clear();
    std::vector<Bytes> mapped;
    for (const pb::Blob& blob : blobs) {
      const std::string path = store_.path_of(Area::blobs, blob.sha256());
      const OpenFile opened = open(path, blob);
      mapped.push_back(opened.file->map());
      statuses.push_back(opened.status);
      if (!memo.check_blob(opened, blob, mapped.back().view, verify)) fail_damaged(path);
    }
    return mapped;
  }

  OpenFile open(const std::string& path, const pb::Blob& blob) const {
    std::unique_ptr<File> file = store_.files().open(path);
    if (!file) {
      throw Miss(MissCause::corrupt,
                 fmt::format("the stored file {} is missing; `preheat build` of the same model and options restores it",
                             quote(path)));
    }
    const FileStatus status = file->status();
    if (!status.regular || status.size != blob.size()) fail_damaged(path);
    return {path, std::move(file), status};
  }

  Store store_;
  bool is_guarded_;
};

}  // namespace

std::shared_ptr<const BlobSource> blobs_of(const Store& store) { return std::make_shared<StoreBlobs>(store, false); }

void fail_altered(const pb::Blob& blob, const std::string& location) {
  throw Miss({MissCause::untrusted},
             fmt::format("the blob {} in {} was altered or damaged: it does not have its digest; get it again from its "
                         "signer, or build it yourself",
                         abbreviate(blob.sha256()), quote(location)),
             ErrorKind::corrupt);
}

Blobs blobs_named_by(const pb::Variant& variant) {
  Blobs blobs = variant.programs();
  blobs.MergeFrom(variant.parts());
  if (variant.has_outline()) *blobs.Add() = variant.outline();
  return blobs;
}

uint64_t stored_bytes(const pb::Variant& variant) {
  uint64_t bytes = 0;
  for (const pb::Blob& blob : blobs_named_by(variant)) bytes += blob.size();
  return bytes;
}

pb::Blob describe_blob(std::string_view bytes) {
  pb::Blob blob;
  blob.set_sha256(sha256(bytes));
  blob.set_xxh3(xxh3(bytes));
  blob.set_size(bytes.size());
  return blob;
}

}  // namespace preheat
