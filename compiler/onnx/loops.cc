#include "onnx/loops.h"

namespace preheat::importer {
namespace {

// So few known trips fuse with their neighbours, and cost the host nothing.
constexpr int64_t kFewTrips = 8;

}  // namespace

// Each form serves some loops that the other cannot. If both refuse, the first one's reason stands.
Tensors lower_loop(Call& call, const LoopForm& form) {
  const int64_t most = form.enters == 0 ? 0 : bounds(form.limit).high;
  const bool is_short = most <= 1 || (form.limit.is_constant() && most <= kFewTrips);
  const Builder::Mark start = call.builder().mark();
  try {
    return (is_short ? unroll_loop : repeat_loop)(call, form);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid) throw;
    call.rewind(start);
    try {
      if (most > 1) return (is_short ? repeat_loop : unroll_loop)(call, form);
    } catch (const Error& second) {
      if (second.kind() != ErrorKind::invalid) throw;
      if (dynamic_cast<const NeedsUnrolling*>(&error) != nullptr)
        fail(ErrorKind::invalid, "{}, so it is unrolled; then {}", error.what(), second.what());
    }
    throw;
  }
}

}  // namespace preheat::importer
