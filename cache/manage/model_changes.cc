#include "manage/model_changes.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"

namespace preheat {
namespace {

using Parts = google::protobuf::RepeatedPtrField<pb::Outline::Part>;

constexpr size_t kMostOutlinesRead = 32;

std::string with_content(const pb::Outline::Part& part) {
  return fmt::format("{} (checksum {})", part.form(), part.content().substr(0, 8));
}

std::vector<PartChange> compare_parts(const Parts& built, const Parts& wanted) {
  // Names may repeat, and a multimap keeps equal ones in order.
  std::multimap<std::string_view, int> unmatched;
  for (int i = 0; i < built.size(); ++i) unmatched.emplace(built[i].name(), i);
  std::vector<PartChange> changes;
  for (const pb::Outline::Part& part : wanted) {
    const auto match = unmatched.lower_bound(part.name());
    if (match == unmatched.end() || match->first != part.name()) {
      changes.push_back({part.name(), "absent", part.form()});
      continue;
    }
    const pb::Outline::Part& old = built[match->second];
    unmatched.erase(match);
    if (old.form() != part.form()) {
      changes.push_back({part.name(), old.form(), part.form()});
    } else if (old.content() != part.content()) {
      changes.push_back({part.name(), with_content(old), with_content(part)});
    }
  }
  for (const auto& [name, i] : unmatched) changes.push_back({built[i].name(), built[i].form(), "absent"});
  return changes;
}

std::optional<pb::Outline> read_outline(const StoredVariant& stored) {
  try {
    const Bytes bytes = stored.source->read(stored.variant.outline());
    pb::Outline outline;
    if (outline.ParseFromArray(bytes.view.data(), static_cast<int>(bytes.view.size()))) return outline;
  } catch (const Error&) {
    // `verify` is the command that reports damage.
  }
  return std::nullopt;
}

}  // namespace

ModelChanges compare_outlines(const pb::Outline& built, const pb::Outline& wanted) {
  return {compare_parts(built.structure(), wanted.structure()), compare_parts(built.weights(), wanted.weights())};
}

std::optional<SimilarModel> find_similar_model(const Cache& cache, const std::string& name,
                                               const pb::Outline& outline) {
  std::map<std::string, std::vector<ListedVariant>> by_model;
  for (const Store& store : cache.stores()) {
    for (auto& [digest, listed] : read_catalogue(store).variants) {
      by_model[listed.stored.variant.request().model()].push_back(std::move(listed));
    }
  }
  // Outlines of one structure have one size, which spares reading most of them.
  const auto size = static_cast<int64_t>(outline.ByteSizeLong());
  std::vector<std::tuple<bool, int64_t, int64_t, std::string>> likely;
  for (const auto& [model, variants] : by_model) {
    likely.emplace_back(std::ranges::count(variants, name, &ListedVariant::model_name) == 0,
                        std::abs(static_cast<int64_t>(variants[0].stored.variant.outline().size()) - size),
                        -std::ranges::max(variants, {}, &ListedVariant::last_used).last_used, model);
  }
  std::ranges::sort(likely);
  likely.resize(std::min(likely.size(), kMostOutlinesRead));

  std::optional<SimilarModel> best;
  std::tuple<bool, size_t, size_t> best_distance;
  for (const auto& [has_other_name, size_difference, age, model] : likely) {
    const std::optional<pb::Outline> stored = read_outline(by_model.at(model)[0].stored);
    if (!stored) continue;
    ModelChanges changes = compare_outlines(*stored, outline);
    const bool is_unlike = 2 * changes.structure.size() > outline.structure_size();
    const std::tuple distance(is_unlike, changes.structure.size(), changes.weights.size());
    if ((is_unlike && has_other_name) || (best && distance >= best_distance)) continue;
    best = {by_model.at(model), std::move(changes)};
    best_distance = distance;
  }
  return best;
}

}  // namespace preheat
