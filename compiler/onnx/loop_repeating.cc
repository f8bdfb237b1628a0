// Lowers a loop's body once. The sizes of what it carries, and the integers among that which are known, are first
// guessed to stay as they are, then to change by one step for each trip, and at last to follow from the data. The body
// is lowered again until the guesses hold. Each carried tensor lies in the leading corner of a variable.
#include <algorithm>

#include "onnx/branches.h"
#include "onnx/loops.h"

namespace preheat::importer {
namespace {

// A greater trip count stands for "no limit", as exporters write it.
constexpr int64_t kLargestMeantCount = int64_t{1} << 20;
constexpr int kMostPeeledTrips = 2;

// The first trip differs from the others, as where a sum starts as a scalar.
struct OddFirstTrip {};

// How one number changes from trip to trip.
struct Course {
  enum class Guess { same, stepped, measured, widened };
  Guess guess = Guess::same;
  Expr first;
  Expr step;
  int64_t most = 0;  // once it is measured

  bool is_measured() const { return guess >= Guess::measured; }
  Expr at(const Expr& trip) const { return first + step * trip; }
};

struct Carried {
  std::vector<Course> sizes;
  std::optional<std::vector<Course>> elements;  // while they are known, it needs no variable
  // Of the attempt in progress: the variables, as the latest updates leave them.
  NodeId buffer = 0;
  std::vector<NodeId> size_buffers;
};

std::vector<Course> courses_from(const std::vector<Expr>& firsts) {
  std::vector<Course> courses;
  for (const Expr& first : firsts) courses.push_back({.first = first});
  return courses;
}

Expr with_dim(const Expr& e, int id, const Expr& value) {
  return rewrite(e, [&](const Atom& symbol) {
    return symbol.kind == Atom::Kind::dim && symbol.id == id ? std::optional(value) : std::nullopt;
  });
}

class Repetition {
 public:
  Repetition(Call& call, const LoopForm& form)
      : call_(call),
        builder_(call.builder()),
        form_(form),
        start_(builder_.mark()),
        counted_(std::min(bounds(form.limit).high, kEndlessTrips)),
        most_(
            std::min(counted_, call.most_trips().value_or(counted_ > kLargestMeantCount ? kUsualMostTrips : counted_))),
        is_settled_(call.most_trips().has_value()) {
    for (const Tensor x : form.initial) {
      Carried& carried = carried_.emplace_back(Carried{.sizes = courses_from(x.shape())});
      if (const auto known = call.sizes_if_known(x)) carried.elements = courses_from(*known);
    }
  }

  Tensors lower() {
    try {
      for (;; call_.rewind(start_)) {
        if (std::optional<Tensors> outputs = attempt()) return *outputs;
      }
    } catch (const OddFirstTrip&) {
      call_.rewind(start_);
      return peel_loop(call_, form_);
    }
  }

 private:
  std::optional<Tensors> attempt() {
    for (size_t i = 0; i < carried_.size(); ++i) declare(carried_[i], form_.initial[i]);
    const Expr enters = min(form_.enters, one_if_at_most(1, form_.limit));
    std::optional<Branch> branch(std::in_place, builder_, enters);
    counter_id_ = static_cast<int>(builder_.graph().dims.size());
    const NodeId first_node = builder_.graph().size();
    const Expr counter = builder_.loop(builder_.condition(), most_);
    // This form lets the algebra see that the number is below the limit.
    const Expr number = max(min(counter, form_.limit - 1), 0);
    Tensors given;
    for (size_t i = 0; i < carried_.size(); ++i) given.push_back(value_at(i, number));
    const Trip trip = form_.trip(number, 1, given);
    require(trip.results.size() >= carried_.size(), "its body must give a value for each one that it carries");

    bool holds = true;
    for (size_t i = 0; i < carried_.size(); ++i) holds &= revise(carried_[i], given[i], trip.results[i], number);
    if (!holds) return std::nullopt;
    const Expr goes_on = trip.goes_on ? truth_of(call_, *trip.goes_on) : 1;
    const std::span stacked = std::span(trip.results).subspan(carried_.size());
    if (!revise_most_trips(goes_on, !stacked.empty(), first_node)) return std::nullopt;

    Tensors stacks;
    for (const Tensor part : stacked) stacks.push_back(stack(part, number));
    carry(trip.results);
    Expr trips = builder_.repeat(min(goes_on, one_if_at_most(counter + 2, form_.limit)), most_);
    branch.reset();
    if (goes_on == 1) trips = form_.enters * min(max(form_.limit, 0), most_);

    Tensors outputs;
    for (size_t i = 0; i < carried_.size(); ++i) outputs.push_back(value_at(i, trips));
    for (const Tensor all : stacks) outputs.push_back(all.slice(0, 0, trips));
    return outputs;
  }

  void declare(Carried& carried, Tensor initial) {
    if (carried.elements) return;
    Shape room;
    carried.size_buffers.assign(carried.sizes.size(), 0);
    for (size_t axis = 0; axis < carried.sizes.size(); ++axis) {
      const Course& size = carried.sizes[axis];
      if (size.is_measured()) {
        room.emplace_back(size.most);
        carried.size_buffers[axis] = builder_.update(builder_.variable(DType::i64, {}), builder_.iota({}, size.first));
      } else {
        room.push_back(size.step == 0 ? size.first : std::max(bounds(size.first).high, bounds(size.at(most_)).high));
      }
    }
    carried.buffer = builder_.update(builder_.variable(initial.dtype(), room), initial.id());
  }

  // A carried value after that many trips.
  Tensor value_at(size_t i, const Expr& trips) {
    const Carried& carried = carried_[i];
    const Tensor initial = form_.initial[i];
    std::vector<Expr> numbers;
    if (carried.elements) {
      for (const Course& element : *carried.elements) numbers.push_back(element.at(trips));
      return from_exprs(builder_, initial.shape(), numbers, initial.dtype());
    }
    for (size_t axis = 0; axis < carried.sizes.size(); ++axis) {
      const Course& size = carried.sizes[axis];
      numbers.push_back(size.is_measured() ? builder_.measure(carried.size_buffers[axis], size.most) : size.at(trips));
    }
    return initial.sibling(builder_.corner(carried.buffer, numbers));
  }

  void peel_if_allowed() const {
    if (form_.peeled < kMostPeeledTrips) throw OddFirstTrip();
  }

  // In the first trip, unless it needs another of the loop's own dims.
  std::optional<Expr> at_first(const Expr& e) const {
    const Expr value = with_dim(e, counter_id_, 0);
    bool is_outer = true;
    for_each_symbol(value, [&](const Atom& dim) { is_outer &= dim.id < counter_id_; });
    return is_outer ? std::optional(value) : std::nullopt;
  }

  // Whether the guess held. If not, this makes the next one.
  bool follows(Course& course, const Expr& next, const Expr& number) const {
    if (is_equal(next, course.at(number + 1)) == Answer::yes) return true;
    const std::optional<Expr> second = course.guess == Course::Guess::same ? at_first(next) : std::nullopt;
    const bool steps = second && *second != course.first;
    if (steps) course.step = *second - course.first;
    course.guess = steps ? Course::Guess::stepped : Course::Guess::measured;
    return false;
  }

  bool revise_size(Course& size, const Expr& given, const Expr& next, const Expr& number) const {
    const bool can_unroll = counted_ <= kUsualMostTrips && !form_.failed_to_unroll;
    if (!size.is_measured()) {
      if (follows(size, next, number)) return true;
      // A size of 1 may have been broadcast, which a size that varies is not.
      if (size.is_measured() && size.step != 0 && (size.first == 1 || size.at(1) == 1)) {
        peel_if_allowed();
        if (can_unroll) throw BetterUnrolled();
      }
      size.most = std::max({bounds(size.first).high, bounds(next).high, int64_t{1}});
      if (size.is_measured() && size.step != 0) size.most = std::max(size.most, bounds(size.at(most_)).high);
      return false;
    }
    if (bounds(next).high <= size.most) return true;
    const int64_t growth = std::max<int64_t>(bounds(next - given).high, 0);
    if (size.guess == Course::Guess::measured) {
      size.guess = Course::Guess::widened;
      // Growth that compounds needs more room than its few trips suggest.
      const int64_t trips = form_.failed_to_unroll ? call_.most_trips().value_or(kUsualMostTrips) : most_;
      size.most = std::max(size.most, (Expr(bounds(size.first).high) + Expr(growth) * trips).constant_term());
      return false;
    }
    const bool is_proved = growth <= (size.most - bounds(size.first).high) / most_;
    if (!is_proved && can_unroll) throw BetterUnrolled();
    builder_.require_at_most(next, size.most, "a carried size, whose room grows with --max-trips,");
    return true;
  }

  bool revise(Carried& carried, Tensor given, Tensor next, const Expr& number) {
    if (next.rank() != given.rank()) peel_if_allowed();
    if (next.rank() != given.rank() || next.dtype() != given.dtype()) {
      fail(ErrorKind::invalid, "a value that it carries starts as {} of rank {} and becomes {} of rank {}; {}",
           name_of(given.dtype()), given.rank(), name_of(next.dtype()), next.rank(),
           "give it one type and rank, or give the loop a trip count of at most 4096");
    }
    bool holds = true;
    for (int axis = 0; axis < next.rank(); ++axis)
      holds &= revise_size(carried.sizes[axis], given.size(axis), next.size(axis), number);
    if (!carried.elements) return holds;
    const std::optional<std::vector<Expr>> known = holds ? call_.sizes_if_known(next) : std::nullopt;
    for (size_t i = 0; known && i < known->size(); ++i) holds &= follows((*carried.elements)[i], (*known)[i], number);
    if (!known || std::ranges::any_of(*carried.elements, &Course::is_measured)) carried.elements.reset();
    return holds && known;
  }

  // Whether anything in the loop would need more memory for more trips.
  bool grows_with_trips(NodeId first_node) const {
    const auto grows = [](const Course& size) {
      return bounds(size.step).high > 0 || size.guess == Course::Guess::widened;
    };
    const Expr endless = Expr::dim(counter_id_, {0, kEndlessTrips});
    const auto is_larger = [&](const Expr& size) {
      return bounds(with_dim(size, counter_id_, endless)).high > bounds(size).high;
    };
    return std::ranges::any_of(carried_, [&](const Carried& one) { return std::ranges::any_of(one.sizes, grows); }) ||
           std::ranges::any_of(std::span(builder_.graph().nodes).subspan(first_node),
                               [&](const Node& node) { return std::ranges::any_of(node.shape, is_larger); });
  }

  // Memory is planned for the most trips, so a loop that needs none for them has no limit, and one that does gets the
  // least that its condition shows.
  bool revise_most_trips(const Expr& goes_on, bool stacks, NodeId first_node) {
    if (std::exchange(is_settled_, true)) return true;
    int64_t most = counted_;
    if (stacks || grows_with_trips(first_node)) {
      const auto ends_by = [&](int64_t trips) { return bounds(with_dim(goes_on, counter_id_, trips - 1)).high == 0; };
      most = ends_by(most_) ? 2 : most_;
      while (most < most_ && !ends_by(most)) ++most;
    }
    return std::exchange(most_, most) == most;
  }

  Tensor stack(Tensor part, const Expr& number) {
    Shape shape = {1};
    for (const Expr& size : part.shape()) {
      const std::optional<Expr> first = at_first(size);
      require(first.has_value(), "the sizes of the results that it stacks must not depend on its data");
      builder_.require_equal(size, *first, "the sizes of the results that it stacks");
      shape.push_back(*first);
    }
    std::vector<Expr> at = axis_vars(shape);
    const Tensor entry = part.view(shape, {at.begin() + 1, at.end()});
    shape[0] = most_;
    return part.sibling(builder_.update(builder_.variable(part.dtype(), shape), entry.id(), {number}));
  }

  // Every next value is stored before any variable is overwritten, since one may come from another.
  void carry(const Tensors& results) {
    std::vector<std::pair<NodeId*, NodeId>> updates;
    for (size_t i = 0; i < carried_.size(); ++i) {
      Carried& carried = carried_[i];
      if (carried.elements) continue;
      if (results[i].id() != carried.buffer) updates.emplace_back(&carried.buffer, builder_.copy(results[i].id()));
      for (int axis = 0; axis < results[i].rank(); ++axis) {
        if (carried.sizes[axis].is_measured())
          updates.emplace_back(&carried.size_buffers[axis], builder_.iota({}, results[i].size(axis)));
      }
    }
    for (const auto& [buffer, next] : updates) *buffer = builder_.update(*buffer, next);
  }

  Call& call_;
  Builder& builder_;
  const LoopForm& form_;
  const Builder::Mark start_;
  const int64_t counted_;  // the most trips that its count allows
  int64_t most_;           // that it has room for
  bool is_settled_;        // whether that is final
  std::vector<Carried> carried_;
  int counter_id_ = 0;
};

}  // namespace

Tensors repeat_loop(Call& call, const LoopForm& form) { return Repetition(call, form).lower(); }

}  // namespace preheat::importer
