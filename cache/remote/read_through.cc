#include "remote/read_through.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/parallel.h"
#include "cache/load.h"
#include "manage/gc.h"
#include "serialize/format.h"

namespace preheat {
namespace {

Binding kernel_binding(const std::string& key, const std::string& object) { return {"kernel", key, sha256(object)}; }

// The entry that was skipped may be the one that would have fitted.
const StoredVariant& choose_unless_refused(const RemoteCandidates& found, const Query& query) {
  try {
    return choose_variant(found.candidates, query);
  } catch (const Error& error) {
    if (found.refusal && error.kind() == ErrorKind::corrupt) std::rethrow_exception(found.refusal);
    throw;
  }
}

}  // namespace

ReadThrough::ReadThrough(const Cache& cache, RemoteStore remote, Progress progress, Warn warn)
    : cache_(cache),
      remote_(std::move(remote)),
      progress_(std::move(progress)),
      warn_(std::move(warn)),
      trust_(cache.settings()),
      signer_(cache.settings()) {}

void ReadThrough::warn_once(std::atomic<bool>& has_warned, const std::string& message) const {
  if (!has_warned.exchange(true)) warn_(message);
}

bool ReadThrough::attempt(bool throws_refusals, const std::function<void()>& work) {
  if (has_failed_) return false;
  try {
    work();
    return true;
  } catch (const RemoteError& error) {
    warn_once(has_failed_, fmt::format("{}; going on without the remote", error.what()));
  } catch (const FileError& error) {
    warn_once(has_failed_, fmt::format("{}; going on without the remote", error.what()));
  } catch (const Error& error) {
    const std::optional<MissReason> reason = reason_of(error);
    if (!reason) throw;
    if (reason->cause == MissCause::untrusted) {
      if (throws_refusals) throw;
      warn_once(has_refused_, fmt::format("{}; building it here instead", error.what()));
    } else if (reason->cause == MissCause::corrupt || dynamic_cast<const NewerFormat*>(&error) != nullptr) {
      warn_once(has_failed_, fmt::format("{}; going on without the remote", error.what()));
    }
  }
  return false;
}

// What the reference means here, even if its files are damaged, the remote may not change.
RemoteCandidates ReadThrough::find_same(const std::string& reference, const Candidates& stored) const {
  std::optional<RemoteCandidates> found;
  if (stored.is_model) {
    found = find_model_on_remote(cache_, remote_, reference);
  } else {
    std::string digest = stored.manifest;
    if (digest.empty())
      digest = stored.variants.empty() ? stored_tag_value(cache_, reference) : stored.variants[0].digest;
    found = digest.empty() ? find_on_remote(cache_, remote_, reference) : find_digest_on_remote(remote_, digest);
  }
  if (found && !found->candidates.variants.empty()) return std::move(*found);
  throw Miss(MissCause::absent, fmt::format("{} has nothing for {}", remote_.described(), quote(reference)));
}

bool ReadThrough::pull_for_load(const std::string& reference, const Candidates& stored, const Query& query,
                                bool can_build) {
  bool has_pulled = false;
  attempt(!can_build || trust_.has_keys(), [&] {
    progress_("asking the remote", 0, 0);
    RemoteCandidates found;
    const StoredVariant* chosen = nullptr;
    try {
      found = find_same(reference, stored);
      chosen = &choose_unless_refused(found, query);
    } catch (const Miss& miss) {
      if (miss.kind() == ErrorKind::corrupt) throw;
      const bool is_misfit = !found.candidates.variants.empty();
      if (!can_build) warn_(is_misfit ? fmt::format("on {}, {}", remote_.described(), miss.what()) : miss.what());
      return;
    }
    const std::string tag = found.candidates.is_tag ? reference : "";
    const auto own = [](const StoredVariant& one) { return std::vector{own_rank(one)}; };
    keep_size_limit(cache_, pull(cache_, remote_, found, {chosen, 1}, tag, progress_, own).variants, warn_);
    has_pulled = true;
  });
  return has_pulled;
}

std::optional<RemoteCandidates> ReadThrough::find_request(const pb::Request& request,
                                                          const std::optional<std::string>& toolchain) {
  std::optional<RemoteCandidates> usable;
  attempt(stops_builds_at_refusals(), [&] {
    progress_("asking the remote", 0, 0);
    RemoteCandidates found = find_key_on_remote(remote_, request);
    const std::vector<StoredVariant>& variants = found.candidates.variants;
    if (variants.empty() || (toolchain && variants[0].variant.toolchain() != *toolchain)) return;
    require_admissible(cache_.settings(), remote_, found, variants);
    usable = std::move(found);
  });
  return usable;
}

std::optional<StoredVariant> ReadThrough::pull_request(const pb::Request& request,
                                                       const std::optional<std::string>& toolchain) {
  const std::optional<RemoteCandidates> found = find_request(request, toolchain);
  std::optional<StoredVariant> pulled;
  if (!found) return pulled;
  attempt(stops_builds_at_refusals(),
          [&] { pulled = pull(cache_, remote_, *found, found->candidates.variants, "", progress_).variants[0]; });
  return pulled;
}

std::vector<std::optional<std::string>> ReadThrough::fetch_kernels(std::span<const std::string> keys) {
  std::vector<std::optional<std::string>> objects(keys.size());
  if (!trust_.has_keys() && !cache_.settings().allow_unsigned) return objects;
  const auto fetch = [&](size_t i) {
    progress_("fetching kernels", i, keys.size());
    const std::string path = remote_path(Area::kernels, keys[i]);
    const auto kernel = unless_damaged([&] { return remote_.read_record<pb::SharedKernel>(path); });
    if (!kernel) return;
    if (trust_.has_keys() && !trust_.is_signed(kernel_binding(keys[i], kernel->object()), kernel->signatures())) return;
    objects[i] = kernel->object();
  };
  attempt(false, [&] { parallel_for(keys.size(), fetch, kParallelRecords); });
  return objects;
}

void ReadThrough::share_kernels(const std::map<std::string, std::string>& objects_by_key) {
  // Where keys are in use, nobody would take an unsigned kernel.
  if (is_read_only_ || (trust_.has_keys() && !signer_.has_key())) return;
  const std::vector<std::pair<std::string_view, std::string_view>> kernels(objects_by_key.begin(),
                                                                           objects_by_key.end());
  const auto share = [&](size_t i) {
    progress_("sharing kernels", i, kernels.size());
    const std::string key(kernels[i].first);
    const std::string path = remote_path(Area::kernels, key);
    if (!signer_.has_key() && remote_.files().size_of(path)) return;  // it may be signed
    pb::SharedKernel kernel;
    kernel.set_object(std::string(kernels[i].second));
    signer_.sign(kernel_binding(key, kernel.object()), *kernel.mutable_signatures());
    remote_.files().write(path, encode_record(kernel));
  };
  attempt(false, [&] {
    try {
      parallel_for(kernels.size(), share, kParallelRecords);
    } catch (const RemoteError& error) {
      if (error.status() / 100 != 4) throw;
      warn_once(is_read_only_, fmt::format("{}; compiled kernels are not shared", error.what()));
    }
  });
}

}  // namespace preheat
