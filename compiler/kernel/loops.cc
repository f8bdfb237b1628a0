#include "kernel/loops.h"

#include <algorithm>

namespace preheat {
namespace {

class Flattening {
 public:
  Flattening(std::span<const Loop> loops, int var) : loops_(loops), flat_{var, iterations(loops)} {
    Shape extents;
    for (const Loop& loop : loops) extents.push_back(loop.extent);
    index_ = split_index(flat_.index(), extents);
  }

  const Loop& flat() const { return flat_; }

  Expr apply(const Expr& e) const {
    return rewrite(e, [&](const Atom& symbol) -> std::optional<Expr> {
      const auto found = std::ranges::find(loops_, symbol.id, &Loop::var);
      if (symbol.kind != Atom::Kind::var || found == loops_.end()) return std::nullopt;
      return index_[found - loops_.begin()];
    });
  }

 private:
  std::span<const Loop> loops_;
  Loop flat_;
  std::vector<Expr> index_;
};

void coalesce(Kernel& kernel, std::vector<Loop>& loops) {
  for (size_t inner = loops.size(); inner-- > 1;) {
    const std::vector<Loop> pair = {loops[inner - 1], loops[inner]};
    const Flattening flattening(pair, pair[0].var);
    const auto stays_simple = [&](const Expr& e) {
      const Expr flat = flattening.apply(e);
      return complexity(flat) <= complexity(e) && stride_in(flat, pair[0].var);
    };
    if (!std::ranges::all_of(exprs_of(kernel), stays_simple)) continue;
    loops[inner - 1] = flatten_loops(kernel, pair, pair[0].var);
    loops.erase(loops.begin() + static_cast<ptrdiff_t>(inner));
  }
}

}  // namespace

Loop flatten_loops(Kernel& kernel, std::span<const Loop> loops, int var) {
  const Flattening flattening(loops, var);
  for_each_expr(kernel, [&](Expr& e) { e = flattening.apply(e); });
  return flattening.flat();
}

void coalesce_loops(Kernel& kernel) {
  coalesce(kernel, kernel.parallel);
  for (Sweep& sweep : kernel.sweeps) coalesce(kernel, sweep.loops);
}

}  // namespace preheat
