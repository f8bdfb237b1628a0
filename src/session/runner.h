#pragma once

#include <map>

#include "loader/execution.h"
#include "session/tensors.h"
#include "session/variant_set.h"

namespace preheat {

// A context for a VariantSet: its states, and the working memory of one run at a time.
class Runner final : private Destination {
 public:
  // The caller keeps the arena, if it gives one, alive.
  Runner(std::shared_ptr<VariantSet> variants, int threads, const std::optional<ForeignTensor>& arena = {});

  // The results are new tensors, on the GPU if any input is, and complete on return. GPU inputs are read after what is
  // on `stream`. The caller may move from the results; their names last as long as the set.
  std::span<OwnedTensor> run(std::span<const ForeignTensor> inputs, void* stream);

  // Loads each variant and runs it on zeros, nearest to those dims or at its smallest. It leaves the states as at
  // first, and returns whether any variant takes those very dims.
  bool warm_up(const std::map<std::string, int64_t>& dims);

  void reset();
  std::vector<OwnedTensor> read_states();

  // As a Context's.
  int64_t steps();
  void save(const std::string& path, Saved what);
  void restore(const std::string& path);

 private:
  void* allocate(size_t output, uint64_t bytes) override;
  void view(std::span<const ForeignTensor> inputs, void* stream);
  void copy_to_host(const ForeignTensor& input, size_t index, void* stream);
  const HeldVariant& choose(std::span<const ForeignTensor> inputs, void* stream);
  void fit_inputs_to(const HeldVariant& variant);
  Execution& execution_of(const HeldVariant& variant);
  Execution& trainer();
  void* arena_for(const HeldVariant& variant) const;
  void warm_up(const HeldVariant& variant, const std::map<std::string, int64_t>& dims, bool at_most);

  const std::shared_ptr<VariantSet> variants_;
  const int threads_;
  std::span<const char> arena_;
  std::optional<int> arena_gpu_;
  std::map<const HeldVariant*, Execution> executions_;
  const HeldVariant* with_states_ = nullptr;  // whose execution has the states, or the trained tensors

  // Of the run in progress.
  std::vector<TensorView> views_;
  std::vector<char> is_on_gpu_;
  std::vector<std::shared_ptr<void>> copies_;
  bool results_are_on_gpu_ = false;
  std::vector<std::shared_ptr<void>> allocated_;  // as the program counts its outputs
  std::vector<OwnedTensor> results_;
};

}  // namespace preheat
