#include "remote/pull.h"

#include <array>
#include <atomic>
#include <set>

#include "base/error.h"
#include "base/parallel.h"
#include "cache/admission.h"
#include "cache/image.h"
#include "cache/manifest.h"
#include "cache/publish.h"
#include "serialize/validate.h"

namespace preheat {
namespace {

// Files that were written in large pieces are mapped far faster.
constexpr size_t kWriteBytes = 4 << 20;

// Until a variant names them, gc may take new blobs. These mappings let them be put back.
class PulledBlobs final : public BlobSource {
 public:
  PulledBlobs(Store store, std::map<std::string, Bytes> mapped)
      : store_(std::move(store)), mapped_(std::move(mapped)) {}

  const std::string& location() const override { return store_.folder(); }
  const Store* store() const override { return &store_; }
  bool has(const pb::Blob& blob) const override { return mapped_.contains(blob.sha256()); }
  Bytes read(const pb::Blob& blob) const override { return mapped_.at(blob.sha256()); }

  std::vector<Bytes> map(const Blobs& blobs, Verify /*verify*/) const override {
    std::vector<Bytes> mapped;
    for (const pb::Blob& blob : blobs) mapped.push_back(read(blob));
    return mapped;
  }

  pb::Signatures signatures(const std::string& digest) const override { return blobs_of(store_)->signatures(digest); }
  std::shared_ptr<const BlobSource> guarded() const override { return blobs_of(store_)->guarded(); }

 private:
  Store store_;
  std::map<std::string, Bytes> mapped_;
};

Bytes map_one(const BlobSource& source, const pb::Blob& blob, Verify verify) {
  Blobs one;
  *one.Add() = blob;
  return source.map(one, verify)[0];
}

std::optional<Bytes> map_if_sound(const BlobSource& source, const pb::Blob& blob, Verify verify) {
  try {
    return map_one(source, blob, verify);
  } catch (const Error& error) {
    if (!reason_of(error)) throw;
    return std::nullopt;
  }
}

class Puller {
 public:
  Puller(const Cache& cache, const RemoteStore& remote, const Progress& progress)
      : cache_(cache), store_(cache.writable()), remote_(remote), progress_(progress) {}

  std::shared_ptr<const BlobSource> fetch_blobs(std::span<const StoredVariant> variants,
                                                const ChooseRanks& choose_ranks, Transferred& transferred) {
    std::set<std::string> rank_programs;
    const std::vector<NeededBlob> needed = blobs_needed_by(variants, [&](const StoredVariant& stored) {
      if (stored.variant.programs_size() == 1) return blobs_named_by(stored.variant);
      for (const pb::Blob& program : stored.variant.programs()) rank_programs.insert(program.sha256());
      return blobs_of_ranks(stored, choose_ranks ? choose_ranks(stored) : all_ranks(stored.variant));
    });
    const auto local = admit_blobs(cache_, blobs_of(store_));
    const Verify verify = std::max(cache_.settings().verify, Verify::changed);
    std::map<std::string, Bytes> mapped;
    std::array<std::vector<pb::Blob>, 2> missing;  // a rank's program says that its weights are there, so it is last
    for (const NeededBlob& one : needed) {
      progress_("looking in the store", 0, 0);
      const std::optional<Bytes> bytes = map_if_sound(*local, one.blob, verify);
      mapped[one.blob.sha256()] = bytes.value_or(Bytes());
      transferred.count(one.blob, !bytes);
      if (!bytes) missing[rank_programs.count(one.blob.sha256())].push_back(one.blob);
    }
    total_ = transferred.bytes;
    for (const std::vector<pb::Blob>& blobs : missing) {
      parallel_for(blobs.size(), [&](size_t i) { mapped.at(blobs[i].sha256()) = download(blobs[i]); }, kParallelBlobs);
    }
    return std::make_shared<PulledBlobs>(store_, std::move(mapped));
  }

  // publish_set() would read every blob again before it filed a variant.
  void file_variants(std::span<const StoredVariant> variants) const {
    Transaction transaction(store_, waiting());
    transaction.lock();
    for (const StoredVariant& stored : variants) {
      const Blobs blobs = blobs_at_hand(stored);
      const auto is_there = [&](const pb::Blob& blob) {
        const std::string path = store_.path_of(Area::blobs, blob.sha256());
        if (!store_.files().status(path)) return false;
        transaction.rely_on(path);
        return true;
      };
      if (unless_damaged([&] { return store_.read_variant(stored.digest); })) continue;
      if (!std::all_of(blobs.begin(), blobs.end(), is_there)) continue;
      transaction.add_file(store_.path_of(Area::variants, stored.digest), encode_variant(stored));
    }
    transaction.commit();
  }

  // They were asked for by key, so they take the place of one that is damaged or from another toolchain.
  void replace_entries(std::span<const StoredVariant> variants, const std::map<std::string, pb::Entry>& entries) const {
    Transaction transaction(store_, waiting());
    transaction.lock();
    for (const StoredVariant& stored : variants) {
      const std::string& model = stored.variant.request().model();
      const auto entry = unless_damaged([&] { return store_.read_entry(model, stored.variant.key()); });
      if ((entry && entry->variant() == stored.digest) || !store_.read_variant(stored.digest)) continue;
      transaction.add_file(store_.entry_path(model, stored.variant.key()), encode_record(entries.at(stored.digest)));
    }
    transaction.commit();
  }

  std::function<void()> waiting() const {
    return [this] { progress_("waiting for the store", 0, 0); };
  }

 private:
  Bytes download(const pb::Blob& blob) {
    Transaction transaction(store_, waiting());
    std::string held;
    held.reserve(std::min<uint64_t>(blob.size(), kWriteBytes));
    remote_.stream_blob(blob, [&](std::string_view piece) {
      progress_("pulling (MiB)", (done_ += piece.size()) >> 20, total_ >> 20);
      while (held.size() + piece.size() >= kWriteBytes) {
        const size_t room = kWriteBytes - held.size();
        transaction.append_to_pack(held.append(piece.substr(0, room)));
        held.clear();
        piece.remove_prefix(room);
      }
      held += piece;
    });
    transaction.append_to_pack(held);
    const pb::Blob arrived = transaction.finish_pack();
    if (arrived.sha256() != blob.sha256() || arrived.xxh3() != blob.xxh3()) {
      remote_.fail_altered(remote_path(Area::blobs, blob.sha256()));
    }
    transaction.commit();
    return map_one(*blobs_of(store_), blob, Verify::code);
  }

  const Cache& cache_;
  const Store store_;
  const RemoteStore& remote_;
  const Progress& progress_;
  std::atomic<uint64_t> done_ = 0;
  uint64_t total_ = 0;
};

// They give the model's name and its build's time, for people.
std::map<std::string, pb::Entry> entries_of(const RemoteStore& remote, const RemoteCandidates& found,
                                            std::span<const StoredVariant> variants) {
  std::map<std::string, pb::Entry> entries = found.entries;
  for (const StoredVariant& stored : variants) {
    if (entries.contains(stored.digest)) continue;
    const auto read = [&] { return remote.read_entry(stored.variant.request().model(), stored.variant.key()); };
    entries[stored.digest] = unless_damaged(read).value_or(pb::Entry());
    entries[stored.digest].set_variant(stored.digest);
  }
  return entries;
}

}  // namespace

Pulled pull(const Cache& cache, const RemoteStore& remote, const RemoteCandidates& found,
            std::span<const StoredVariant> variants, const std::string& tag, const Progress& progress,
            const ChooseRanks& choose_ranks) {
  Puller puller(cache, remote, progress);
  const SetOptions options = {.tag = tag,
                              .copy = true,
                              .while_working = puller.waiting(),
                              .manifest = found.manifest ? found.manifest->SerializeAsString() : "",
                              .signatures = require_admissible(cache.settings(), remote, found, variants),
                              .entries = entries_of(remote, found, variants)};
  const Store store = cache.writable();
  if (cache.settings().shared) share_store(store);
  // So the ranks of one machine download once.
  const StoreLock lock(store, "pull-" + variants[0].variant.request().model().substr(0, 2),
                       [&] { progress("waiting for another pull", 0, 0); });

  Pulled pulled;
  const std::shared_ptr<const BlobSource> blobs = puller.fetch_blobs(variants, choose_ranks, pulled.transferred);
  for (const StoredVariant& stored : variants) {
    pulled.variants.push_back({stored.digest, stored.variant, blobs});
    for (const int rank : ranks_at_hand(pulled.variants.back())) {
      validate_image(read_image(pulled.variants.back(), Verify::changed, rank));
    }
  }
  puller.file_variants(pulled.variants);
  pulled.manifest = publish_set(store, pulled.variants, options);
  if (found.candidates.is_model) puller.replace_entries(pulled.variants, options.entries);
  return pulled;
}

}  // namespace preheat
