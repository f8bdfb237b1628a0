#pragma once

#include <optional>
#include <string>

#include "base/phases.h"
#include "cache/image.h"
#include "cache/lookup.h"

namespace preheat {

// One load, from a reference to a program that is ready to run. It counts nothing and sets no last use.
class Load {
 public:
  Load(const Cache& cache, std::string reference, const Query& query)
      : cache_(cache), reference_(std::move(reference)), query_(query) {}

  // Ends the phases "lookup" and "read". If it throws, reason_of() says whether that is a miss, and why.
  // Of a variant that has ranks, it reads this process's own.
  ProgramImage read(Phases& phases);
  // Throws as that would, but outside a job it looks at every rank.
  void check(Phases& phases);

  // As far as read() came.
  const Candidates& candidates() const { return candidates_; }
  const std::optional<StoredVariant>& chosen() const { return chosen_; }

 private:
  ProgramImage try_once(Phases& phases);
  [[noreturn]] void fail_with_history(const Miss& miss) const;

  const Cache& cache_;
  const std::string reference_;
  const Query& query_;
  bool only_checks_ = false;
  Candidates candidates_;
  std::optional<StoredVariant> chosen_;
};

// The manifest that the stores' tag of that name points to. Empty if the reference is no stored tag.
std::string stored_tag_value(const Cache& cache, const std::string& reference);

// Why no store has exactly this request.
MissReason explain_absence(const Cache& cache, const pb::Request& request);

}  // namespace preheat
