// What Loop, Scan and the recurrent operators share.
#pragma once

#include "onnx/call.h"

namespace preheat::importer {

using Tensors = std::vector<Tensor>;

// The most trips that a loop is unrolled for, and that one has room for when nothing else bounds it.
constexpr int64_t kUsualMostTrips = 4096;
// No loop makes more. Arithmetic on the trip's number stays known below it.
constexpr int64_t kEndlessTrips = int64_t{1} << 30;

struct Trip {
  std::optional<Tensor> goes_on;  // a bool; without it, only the limit ends the loop
  Tensors results;                // a value for each one that is carried, then those to stack
};

struct LoopForm {
  Tensors initial;  // the carried values
  Expr limit = kEndlessTrips + 1;
  Expr enters = 1;
  int peeled = 0;  // the trips that were taken off its start
  bool failed_to_unroll = false;
  // Lowers one trip. Where `taken` is 0, it must not read what only a trip that is made could.
  std::function<Trip(const Expr& number, const Expr& taken, const Tensors& carried)> trip;
};

// From repeat_loop, for a loop that is short enough to unroll and whose child plan might refuse some calls.
struct BetterUnrolled {};

// Each gives the carried values as the last trip leaves them, then each stack, along axis 0.

// One copy of the body, as a child plan.
Tensors repeat_loop(Call& call, const LoopForm& form);
// One copy for the first trip, in which a carried value takes its lasting shape, and a loop for the rest.
Tensors peel_loop(Call& call, const LoopForm& form);
// One copy for each possible trip, so the trips may differ in any way.
Tensors unroll_loop(Call& call, const LoopForm& form);
// Whichever suits the loop.
Tensors lower_loop(Call& call, LoopForm form);

}  // namespace preheat::importer
