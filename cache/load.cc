#include "cache/load.h"

#include <algorithm>

#include "base/error.h"
#include "base/launcher.h"
#include "cache/differences.h"
#include "cache/removals.h"

namespace preheat {
namespace {

// Each further try needs a tag to move or a variant to be collected in the microseconds of the one before.
constexpr int kMostTries = 5;

std::vector<Removal> all_removals(const Cache& cache) {
  std::vector<Removal> removals;
  for (const Store& store : cache.stores()) std::ranges::move(read_removals(store), std::back_inserter(removals));
  return removals;
}

bool would_have_fit(const Removal& removal, const Candidates& candidates, const Query& query) {
  Candidates alone = {.reference = candidates.reference, .is_model = candidates.is_model};
  pb::Variant& variant = alone.variants.emplace_back().variant;
  *variant.mutable_request() = removal.request();
  *variant.mutable_inputs() = removal.inputs();
  try {
    choose_variant(alone, query);
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool was_named_by(const Removal& removal, const std::string& reference, const Candidates& candidates) {
  if (candidates.is_model) {
    // The record of a model's external files goes with its last variant, and then its own digest is all there is.
    return removal.request().model() == candidates.model || removal.onnx() == candidates.model;
  }
  const std::string prefix = candidates.manifest.empty() ? digest_prefix(reference).value_or("-") : candidates.manifest;
  const auto has_prefix = [&](const std::string& digest) { return digest.starts_with(prefix); };
  return has_prefix(removal.variant()) ||
         std::any_of(removal.manifests().begin(), removal.manifests().end(), has_prefix) ||
         (!candidates.is_tag && std::count(removal.tags().begin(), removal.tags().end(), reference) != 0);
}

}  // namespace

ProgramImage Load::try_once(Phases& phases) {
  chosen_.reset();
  candidates_ = {};
  candidates_ = find_candidates(cache_, reference_);
  chosen_ = choose_variant(candidates_, query_);
  phases.end("lookup");
  const Verify verify = cache_.settings().verify;
  const bool is_outside_job = only_checks_ && !launched_place();
  ProgramImage image;
  for (const int rank : is_outside_job ? all_ranks(chosen_->variant) : std::vector{own_rank(*chosen_)}) {
    image = read_image(*chosen_, verify, rank);
  }
  phases.end("read");
  return image;
}

std::string stored_tag_value(const Cache& cache, const std::string& reference) {
  if (!is_tag_name(reference)) return "";
  for (const Store& store : cache.stores()) {
    if (const std::optional<pb::Tag> tag = store.read_tag(reference)) return current_manifest(*tag);
  }
  return "";
}

ProgramImage Load::read(Phases& phases) {
  for (int tries = 1;; ++tries) {
    try {
      return try_once(phases);
    } catch (const Miss& miss) {
      // What was found may have been collected under us, while the reference has come to stand for something else.
      const bool lost_a_file = miss.reason().cause == MissCause::corrupt;
      const bool has_moved = candidates_.is_tag && stored_tag_value(cache_, reference_) != candidates_.manifest;
      if (tries == kMostTries || !(has_moved || (lost_a_file && (tries == 1 || !chosen_)))) fail_with_history(miss);
    }
  }
}

void Load::check(Phases& phases) {
  only_checks_ = true;
  read(phases);
}

void Load::fail_with_history(const Miss& miss) const {
  MissReason reason = miss.reason();
  std::string message = miss.what();
  if (reason.cause != MissCause::corrupt && reason.cause != MissCause::untrusted) {
    for (const Removal& removal : all_removals(cache_)) {
      if (!was_named_by(removal, reference_, candidates_) || !would_have_fit(removal, candidates_, query_)) continue;
      throw Miss({MissCause::evicted, removal.variant()},
                 fmt::format("the variant {} of {} {}; `preheat build` builds it again, and `preheat pin` keeps it",
                             abbreviate(removal.variant()), quote(reference_), describe(removal)));
    }
  }
  for (const Miss& store : cache_.left_out()) {
    message += fmt::format("\n  note: {}", store.what());
    if (reason.cause == MissCause::absent) reason.cause = store.reason().cause;
  }
  throw Miss(reason, message, miss.kind());
}

MissReason explain_absence(const Cache& cache, const pb::Request& request) {
  const std::string key = key_of(request);
  for (const Removal& removal : all_removals(cache)) {
    if (removal.request().model() == request.model() && key_of(removal.request()) == key) {
      return {MissCause::evicted, removal.variant()};
    }
  }
  MissReason reason;
  for (const Store& store : cache.stores()) {
    for (const std::string& other_key : store.list_keys(request.model())) {
      const auto other = unless_damaged([&] { return store.read_variant_for(request.model(), other_key); });
      if (!other) continue;
      std::vector<Difference> differences = find_differences(other->variant.request(), request);
      if (reason.nearest.empty() || differences.size() < reason.differences.size()) {
        reason = {MissCause::changed, other->digest, std::move(differences)};
      }
    }
  }
  return reason;
}

}  // namespace preheat
