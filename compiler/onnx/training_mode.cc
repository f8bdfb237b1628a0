#include "onnx/training_mode.h"

#include <algorithm>
#include <array>

#include "onnx/call.h"

namespace preheat::importer {
namespace {

// The finaliser of MurmurHash3, in which each bit of a u32 changes half of the result's.
Tensor avalanche(Tensor x) {
  x = (x ^ (x / 0x1p16)) * 0x85ebca6b;
  x = (x ^ (x / 0x1p13)) * 0xc2b2ae35;
  return x ^ (x / 0x1p16);
}

}  // namespace

TrainingMode::TrainingMode(Builder& builder, TrainingOptions options)
    : builder_(builder),
      options_(std::move(options)),
      step_(builder.weight(Array::from_scalars(DType::i64, {}, std::array{Scalar()}))) {}

Tensor TrainingMode::draw_mask(const Shape& shape, double share) {
  if (is_in_loop()) unsupported("dropping elements at random in a loop whose number of trips varies");
  const auto mixed = [](Tensor wide) { return avalanche(wide.cast(DType::u32)); };
  const Tensor seed = mixed(iota(builder_, {}, options_.seed)).cast(DType::i64);
  const Tensor of_step = mixed(seed + Tensor(builder_, step_)).cast(DType::i64);
  const Tensor key = mixed(of_step + static_cast<double>(++masks_));
  const Tensor position = iota(builder_, shape, flatten_index(axis_vars(shape), shape), DType::u32);
  return avalanche(position ^ key) >= share * 0x1p32;
}

Tensor TrainingMode::read_statistic(Tensor given) {
  const auto last = std::find_if(statistics_.rbegin(), statistics_.rend(),
                                 [&](const auto& statistic) { return statistic.first == given.id(); });
  if (last != statistics_.rend()) return given.sibling(last->second);
  statistics_.emplace_back(given.id(), given.id());
  return given;
}

void TrainingMode::write_statistic(Tensor given, Tensor next) {
  if (builder_.condition() != 1 || is_in_loop()) unsupported("training mode in a branch or a loop");
  statistics_.emplace_back(given.id(), next.id());
}

void TrainingMode::forget_removed() {
  std::erase_if(statistics_, [&](const auto& statistic) { return statistic.second >= builder_.graph().size(); });
}

void TrainingMode::describe(Names& names) const {
  names.step = step_;
  for (const auto& [given, next] : statistics_) names.statistics[given] = next;
}

bool TrainingMode::is_in_loop() const {
  const Graph& graph = builder_.graph();
  return std::ranges::any_of(graph.dims, &Dim::is_set_by_step) &&
         std::ranges::count(graph.nodes, Op::loop, &Node::op) > std::ranges::count(graph.nodes, Op::repeat, &Node::op);
}

}  // namespace preheat::importer
