#include "cache/image.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/launcher.h"
#include "cache/miss.h"
#include "cache/request.h"
#include "cache/store.h"
#include "serialize/format.h"
#include "serialize/ranks.h"

namespace preheat {
namespace {

Blobs parts_of(const pb::Program& program) {
  Blobs parts;
  *parts.Add() = program.code();
  parts.MergeFrom(program.weight_packs());
  return parts;
}

bool lists_parts_of(const pb::Variant& variant, const pb::Program& program) {
  const auto is_same = [](const pb::Blob& a, const pb::Blob& b) {
    return a.sha256() == b.sha256() && a.size() == b.size() && a.xxh3() == b.xxh3();
  };
  const Blobs parts = parts_of(program);
  const Blobs& listed = variant.parts();
  if (variant.programs_size() == 1)
    return std::equal(parts.begin(), parts.end(), listed.begin(), listed.end(), is_same);
  return std::all_of(parts.begin(), parts.end(), [&](const pb::Blob& part) {
    return std::any_of(listed.begin(), listed.end(), [&](const pb::Blob& one) { return is_same(one, part); });
  });
}

// Otherwise it could be chosen for the wrong machine, key or rank, or lose a blob to gc.
bool describes(const pb::Variant& variant, const pb::Program& program, int rank) {
  return program.target() == variant.request().target() && variant.key() == key_of(variant.request()) &&
         program.rank() == rank && mesh_of(program).ranks() == variant.programs_size() &&
         lists_parts_of(variant, program);
}

[[noreturn]] void fail_not_pulled(std::string_view what, const std::string& digest, const std::string& location) {
  throw Miss({MissCause::absent, digest},
             fmt::format("{} lacks {} of the variant {}; `preheat pull --all` or `preheat build` adds every rank",
                         quote(location), what, abbreviate(digest)));
}

class HeldBlobs final : public BlobSource {
 public:
  HeldBlobs(const StoredVariant& stored, Verify verify, const std::vector<int>& ranks)
      : origin_(stored.source), digest_(stored.digest) {
    for (const int rank : ranks) {
      const pb::Program program = read_program(stored, rank);
      hold(program.code());
      const Blobs& packs = program.weight_packs();
      if (!std::all_of(packs.begin(), packs.end(), [&](const pb::Blob& pack) { return has(pack); })) {
        const std::vector<Bytes> mapped = origin_->map(packs, verify);
        for (int i = 0; i < packs.size(); ++i) held_[packs[i].sha256()] = mapped[i];
      }
      hold(stored.variant.programs(rank));
    }
    if (stored.variant.has_outline()) hold(stored.variant.outline());
  }

  const std::string& location() const override { return origin_->location(); }
  const Store* store() const override { return origin_->store(); }
  bool has(const pb::Blob& blob) const override { return held_.contains(blob.sha256()); }

  Bytes read(const pb::Blob& blob) const override {
    if (!has(blob)) fail_not_pulled("some ranks", digest_, location());
    return held_.at(blob.sha256());
  }

  std::vector<Bytes> map(const Blobs& blobs, Verify /*verify*/) const override {
    std::vector<Bytes> mapped;
    for (const pb::Blob& blob : blobs) mapped.push_back(read(blob));
    return mapped;
  }

  pb::Signatures signatures(const std::string& digest) const override { return origin_->signatures(digest); }
  std::shared_ptr<const BlobSource> guarded() const override { return origin_->guarded(); }

 private:
  void hold(const pb::Blob& blob) {
    if (!has(blob)) held_[blob.sha256()] = origin_->read(blob);
  }

  std::shared_ptr<const BlobSource> origin_;
  std::string digest_;
  std::map<std::string, Bytes> held_;
};

}  // namespace

pb::Program read_program(const StoredVariant& stored, int rank) {
  const pb::Variant& variant = stored.variant;
  if (variant.programs_size() > 1 && !stored.source->has(variant.programs(rank))) {
    fail_not_pulled(fmt::format("rank {}", rank), stored.digest, stored.source->location());
  }
  pb::Program program = decode_program(stored.source->read(variant.programs(rank)).view);
  if (!describes(variant, program, rank)) {
    fail(ErrorKind::corrupt, "the variant {} in {} does not match its program; build the model again",
         abbreviate(stored.digest), quote(stored.source->location()));
  }
  return program;
}

ProgramImage read_image(const StoredVariant& stored, Verify verify, int rank) {
  ProgramImage image = {.program = read_program(stored, rank), .variant = stored.digest};
  image.code = stored.source->read(image.program.code());
  image.weight_packs = stored.source->map(image.program.weight_packs(), verify);
  return image;
}

std::vector<int> all_ranks(const pb::Variant& variant) {
  std::vector<int> ranks(variant.programs_size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

// With none, the first is reported as missing by whoever reads it.
std::vector<int> ranks_at_hand(const StoredVariant& stored) {
  std::vector<int> ranks = all_ranks(stored.variant);
  if (ranks.size() > 1) std::erase_if(ranks, [&](int i) { return !stored.source->has(stored.variant.programs(i)); });
  return ranks.empty() ? std::vector{0} : ranks;
}

Blobs blobs_at_hand(const StoredVariant& stored) { return blobs_of_ranks(stored, ranks_at_hand(stored)); }

Blobs blobs_of_ranks(const StoredVariant& stored, const std::vector<int>& ranks) {
  const pb::Variant& variant = stored.variant;
  Blobs blobs;
  std::set<std::string> listed;
  const auto add = [&](const pb::Blob& blob) {
    if (listed.insert(blob.sha256()).second) *blobs.Add() = blob;
  };
  if (std::ssize(ranks) == variant.programs_size()) {
    for (const pb::Blob& part : variant.parts()) add(part);
  } else {
    for (const int rank : ranks) {
      for (const pb::Blob& part : parts_of(read_program(stored, rank))) add(part);
    }
  }
  if (variant.has_outline()) add(variant.outline());
  for (const int rank : ranks) add(variant.programs(rank));
  return blobs;
}

int own_rank(int ranks, std::string_view subject) {
  if (ranks == 1) return 0;
  const std::optional<JobPlace> place = launched_place();
  if (place && place->ranks == ranks) return place->rank;
  fail(ErrorKind::invalid, "{0} needs {1} ranks, and {2}; start it with `mpirun -n {1}`", subject, ranks,
       place ? fmt::format("the job has {}", place->ranks) : "this is 1 process that no launcher started");
}

int own_rank(const StoredVariant& stored) {
  const int ranks = stored.variant.programs_size();
  return ranks == 1 ? 0 : own_rank(ranks, "the variant " + abbreviate(stored.digest));
}

StoredVariant hold_open(const StoredVariant& stored, Verify verify) {
  return hold_open(stored, verify, all_ranks(stored.variant));
}

StoredVariant hold_open(const StoredVariant& stored, Verify verify, const std::vector<int>& ranks) {
  return {stored.digest, stored.variant, std::make_shared<HeldBlobs>(stored, verify, ranks)};
}

}  // namespace preheat
