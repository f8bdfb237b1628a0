// An index that is linear in the digits of a view's axes is solved for them, and its transpose is then a view too,
// summed over the digits that it leaves open: those of a broadcast, and the taps of windows that overlap.
#include "autodiff/view_transpose.h"

#include <algorithm>
#include <optional>

#include "base/limits.h"

namespace preheat::autodiff {
namespace {

using Index = std::vector<Expr>;

constexpr int kMostSplits = 8;

// A view whose axes are split into digits. The variables are those.
struct Digits {
  Shape extents;
  Index element;  // of the view
  Index index;
  Index guards;
};

// Splits a variable that the index divides into its quotient and its remainder.
bool split_a_digit(Digits& digits) {
  for (const Expr& e : digits.index) {
    for (const Term& term : e.terms()) {
      for (const AtomPtr& atom : term.factors) {
        const Atom* var = atom->kind == Atom::Kind::floor_div ? atom->a.as_atom() : nullptr;
        if (var == nullptr || var->kind != Atom::Kind::var || uses_any_var(atom->b)) continue;
        const Expr base = atom->b;
        const Expr whole = var->a;
        const int id = var->id;
        Index values = axis_vars(digits.extents);
        digits.extents[id] = ceil_div(whole, base);
        values[id] = Expr::var(id, digits.extents[id]) * base + Expr::var(static_cast<int>(values.size()), base);
        digits.extents.push_back(base);
        for (Index* exprs : {&digits.element, &digits.index, &digits.guards}) *exprs = substitute_all(*exprs, values);
        digits.guards.push_back(whole - 1 - values[id]);
        return true;
      }
    }
  }
  return false;
}

// Finds each digit in terms of the source's axes and of open digits, which follow those as further axes.
class Solver {
 public:
  Solver(const Digits& digits, const Shape& source)
      : digits_(digits), space_(source), values_(digits.extents.size()), is_known_(digits.extents.size()) {}

  // False unless `position` is linear in the digits that are not known yet.
  bool solve(Expr position, Expr target) {
    std::vector<Place> places;
    for (int digit = 0; digit < std::ssize(values_); ++digit) {
      if (is_known_[digit] || !uses_var(position, digit)) continue;
      const std::optional<Expr> stride = stride_in(position, digit);
      if (!stride || uses_any_var(*stride) || !(is_nonnegative(*stride) || is_nonnegative(-*stride))) return false;
      places.push_back({digit, is_nonnegative(*stride) ? *stride : -*stride, !is_nonnegative(*stride)});
      position += -*stride * Expr::var(digit, digits_.extents[digit]);
      if (places.back().falls) position += *stride * (digits_.extents[digit] - 1);
    }
    target += -substitute(position, values_);

    std::ranges::stable_sort(places, std::greater(), [&](const Place& one) { return bounds(extent_of(one)).high; });
    std::vector<Place> decided;  // the longest stride first
    for (const Place& place : places) {
      std::vector<Place> more = decided;
      more.push_back(place);
      std::ranges::stable_sort(more, std::greater(), [](const Place& one) { return bounds(one.stride).high; });
      if (are_apart(more)) {
        decided = std::move(more);
      } else {
        overlaps_ = true;
        target += -set(place, open(place.digit)) * place.stride;
      }
    }
    for (const Place& place : decided) {
      const Expr value = set(place, floor_div(target, place.stride));
      guards_.insert(guards_.end(), {value, extent_of(place) - 1 - value});
      target += -value * place.stride;
    }
    guards_.insert(guards_.end(), {target, -target});
    return true;
  }

  std::optional<Tensor> finish(Tensor gradient) && {
    const auto rank = static_cast<int>(source_rank_);
    Expr reached = 1;
    for (int digit = 0; digit < std::ssize(values_); ++digit) {
      if (is_known_[digit]) reached *= digits_.extents[digit];
      if (!is_known_[digit] && digits_.extents[digit] != 1) values_[digit] = open(digit);
    }
    if (space_.size() > kMostAxes) return std::nullopt;
    Index guards = digits_.guards;
    std::erase_if(guards, is_nonnegative);
    // What reads as many different elements as the source has reads all of them.
    const bool reads_all = guards.empty() && !overlaps_ && reached == product(std::span(space_).first(rank));
    guards = substitute_all(guards, values_);
    if (!reads_all) guards.insert(guards.end(), guards_.begin(), guards_.end());
    const Tensor terms = gradient.view(space_, substitute_all(digits_.element, values_), std::move(guards));
    return terms.reduce(Op::add, axes_between(rank, terms.rank()), false);
  }

 private:
  struct Place {
    int digit = 0;
    Expr stride;
    bool falls = false;  // the position does as the digit rises
  };

  const Expr& extent_of(const Place& place) const { return digits_.extents[place.digit]; }

  // Whether no two values of these digits give one position.
  bool are_apart(std::span<const Place> places) const {
    Expr reach;
    for (auto place = places.rbegin(); place != places.rend(); ++place) {
      if (!is_nonnegative(place->stride - 1 - reach)) return false;
      reach += (extent_of(*place) - 1) * place->stride;
    }
    return true;
  }

  Expr open(int digit) {
    space_.push_back(digits_.extents[digit]);
    return Expr::var(static_cast<int>(space_.size()) - 1, space_.back());
  }

  Expr set(const Place& place, const Expr& steps) {
    values_[place.digit] = place.falls ? extent_of(place) - 1 - steps : steps;
    is_known_[place.digit] = true;
    return steps;
  }

  const Digits& digits_;
  Shape space_;
  const size_t source_rank_ = space_.size();
  Index values_;
  std::vector<bool> is_known_;
  Index guards_;
  bool overlaps_ = false;
};

// Axis by axis, or else for the position in row-major order, which a reshape keeps.
std::optional<Tensor> try_solving(Tensor gradient, const Shape& source, const Digits& digits) {
  const Index at = axis_vars(source);
  Solver by_axis(digits, source);
  bool is_solved = true;
  for (size_t axis = 0; is_solved && axis < source.size(); ++axis)
    is_solved = by_axis.solve(digits.index[axis], at[axis]);
  if (is_solved) return std::move(by_axis).finish(gradient);
  Solver flat(digits, source);
  if (!flat.solve(flatten_index(digits.index, source), flatten_index(at, source))) return std::nullopt;
  return std::move(flat).finish(gradient);
}

}  // namespace

Tensor transpose_view(Tensor gradient, const Shape& source, const Index& index, const Index& guards) {
  Digits digits = {gradient.shape(), axis_vars(gradient.shape()), index, guards};
  for (int splits = 0; splits <= kMostSplits && digits.extents.size() < kMostAxes; ++splits) {
    if (const std::optional<Tensor> solved = try_solving(gradient, source, digits)) return *solved;
    if (!split_a_digit(digits)) break;
  }
  return scatter_back(gradient, source, index, guards, {});
}

// The axes that are read straight across stay apart, so that their lines run in parallel. The others become one.
Tensor scatter_back(Tensor gradient, const Shape& source, const Index& index, const Index& guards,
                    const std::map<int, Tensor>& positions) {
  Builder& builder = gradient.builder();
  const Shape shape = gradient.shape();
  const Index vars = axis_vars(shape);
  const Index at = axis_vars(source);
  std::map<int, int> line_axes;  // from the gradient's to the scatter's
  std::optional<int> along;
  Shape lines;
  Index in_lines;
  Expr offset;
  std::optional<Tensor> looked_up;
  for (int axis = 0; axis < std::ssize(source); ++axis) {
    const auto var = static_cast<int>(std::ranges::find(vars, index[axis]) - vars.begin());
    const bool is_straight = !positions.contains(axis) && var < std::ssize(vars) && shape[var] == source[axis];
    if (is_straight && line_axes.emplace(var, lines.size()).second) {
      lines.push_back(source[axis]);
      in_lines.push_back(at[axis]);
      continue;
    }
    if (!along) {
      along = lines.size();
      lines.emplace_back(1);
      in_lines.emplace_back(0);
    }
    lines[*along] *= source[axis];
    in_lines[*along] = in_lines[*along] * source[axis] + at[axis];
    offset = offset * source[axis] + index[axis];
    if (looked_up) looked_up = *looked_up * iota(builder, shape, source[axis]);
    if (positions.contains(axis)) looked_up = looked_up ? *looked_up + positions.at(axis) : positions.at(axis);
  }
  if (!along) {
    along = lines.size();
    lines.emplace_back(1);
    in_lines.emplace_back(0);
  }
  const Tensor counted = iota(builder, shape, offset);
  const Tensor places = (!looked_up    ? counted
                         : offset == 0 ? *looked_up
                                       : *looked_up + counted)
                            .view(shape, vars, guards, Scalar::from_integer(-1));

  Shape others = shape;
  for (const auto& [var, axis] : line_axes) others[var] = 1;
  Shape updates = lines;
  updates[*along] = product(others);
  Index element = split_index(Expr::var(*along, updates[*along]), others);
  for (const auto& [var, axis] : line_axes) element[var] = Expr::var(axis, updates[axis]);
  const NodeId sums = builder.scatter(Op::add, builder.splat(gradient.dtype(), lines, {}),
                                      places.view(updates, element).id(), gradient.view(updates, element).id(), *along);
  return gradient.sibling(sums).view(source, in_lines);
}

}  // namespace preheat::autodiff
