#include "cache/removals.h"

#include <array>
#include <ctime>

#include "base/error.h"
#include "cache/store_writer.h"

namespace preheat {
namespace {

// Every miss reads them all.
constexpr size_t kMostRemovals = 1000;

std::string removals_path(const Store& store) { return store.root() + "/removals"; }

pb::Removals with_earlier(const Store& store, const std::vector<Removal>& removals) {
  std::vector<Removal> latest(removals.rbegin(), removals.rbegin() + std::min(removals.size(), kMostRemovals));
  for (Removal& earlier : read_removals(store)) {
    if (latest.size() < kMostRemovals) latest.push_back(std::move(earlier));
  }
  pb::Removals record;
  record.mutable_removals()->Add(latest.rbegin(), latest.rend());
  return record;
}

}  // namespace

std::vector<Removal> read_removals(const Store& store) {
  try {
    const pb::Removals record = read_record<pb::Removals>(store.files(), removals_path(store)).value_or(pb::Removals());
    return {record.removals().rbegin(), record.removals().rend()};
  } catch (const Error&) {
    return {};
  }
}

bool record_removals(const Store& store, const std::vector<Removal>& removals) {
  const std::string draft_path = removals_path(store) + ".new";
  const auto attempt = [](const auto& action) {
    try {
      action();
      return true;
    } catch (const FileError&) {
      return false;
    }
  };
  const auto write = [&] {
    const StoreWriter writer(store);
    const std::unique_ptr<File> draft = writer.create(draft_path, FileSystem::Mode::truncate);
    draft->append(encode_record(with_earlier(store, removals)));
    draft->sync();
    writer.rename(draft_path, removals_path(store));
  };
  if (!removals.empty() && attempt(write)) return true;
  attempt([&] { store.files().remove(draft_path); });  // this one's, or that of a process that was killed
  return removals.empty();
}

std::string describe(const Removal& removal) {
  return fmt::format("was removed {} on {}", printable(removal.reason()), format_time(removal.removed_at()));
}

std::string format_time(int64_t seconds_since_1970) {
  const time_t time = seconds_since_1970;
  tm parts{};
  gmtime_r(&time, &parts);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %R UTC", &parts)};
}

}  // namespace preheat
