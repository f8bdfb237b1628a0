#include "onnx/loops.h"

#include <exception>

namespace preheat::importer {
namespace {

// So few known trips fuse with their neighbours, and cost the host nothing.
constexpr int64_t kFewTrips = 8;

// Gives nothing where the model is refused in that form, and keeps the first reason.
std::optional<Tensors> try_form(decltype(repeat_loop)& lower, Call& call, const LoopForm& form,
                                std::exception_ptr& reason) {
  const Builder::Mark start = call.builder().mark();
  try {
    return lower(call, form);
  } catch (const BetterUnrolled&) {
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid) throw;
    if (!reason) reason = std::current_exception();
  }
  call.rewind(start);
  return std::nullopt;
}

}  // namespace

// Each form serves some loops that the other cannot. If both refuse, the first one's reason stands.
Tensors lower_loop(Call& call, LoopForm form) {
  const int64_t most = form.enters == 0 ? 0 : bounds(form.limit).high;
  if (most <= 1) return unroll_loop(call, form);
  std::exception_ptr reason;
  // A gradient passes only through the unrolled form.
  if (!form.limit.is_constant() || (most > kFewTrips && call.training() == nullptr)) {
    if (const auto outputs = try_form(repeat_loop, call, form, reason)) return *outputs;
  }
  const bool may_repeat = !reason;
  if (const auto outputs = try_form(unroll_loop, call, form, reason)) return *outputs;
  form.failed_to_unroll = true;
  if (const auto outputs = may_repeat ? try_form(repeat_loop, call, form, reason) : std::nullopt) return *outputs;
  std::rethrow_exception(reason);
}

}  // namespace preheat::importer
