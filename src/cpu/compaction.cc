#include "cpu/compaction.h"

#include <algorithm>
#include <numeric>

#include "serialize/exprs.h"
#include "serialize/format.h"
#include "serialize/ranks.h"

namespace preheat {

Compaction::Compaction(const pb::Program& program, const Layout& layout, bool moves_outputs) {
  const std::vector<int> stages = stages_of_exprs(program);
  for (int i = 0; i < program.plan().buffers_size(); ++i) {
    const pb::Buffer& buffer = program.plan().buffers(i);
    const bool moves = buffer.kind() == pb::Buffer::ARENA || (moves_outputs && buffer.kind() == pb::Buffer::OUTPUT);
    if (!moves || buffer.max_bytes() == 0) continue;
    const bool is_known = buffer.has_bytes_expr() && stages[buffer.bytes_expr()] == 0;
    items_.push_back(
        {i, layout.offset_of(buffer), buffer.max_bytes(), is_known ? static_cast<int>(buffer.bytes_expr()) : -1});
  }
  if (std::ranges::count(items_, -1, &Item::bytes_expr) == std::ssize(items_)) {
    items_.clear();
    return;
  }
  for (Item& item : items_) item.end = item.start + item.most_bytes;
  const auto item_of = [&](uint32_t buffer) -> Item& {
    return *std::ranges::lower_bound(items_, static_cast<int>(buffer), {}, &Item::buffer);
  };
  for (const std::vector<uint32_t>& run : contiguous_runs(program)) {
    Item& first = item_of(run[0]);
    for (const uint32_t buffer : std::span(run).subspan(1)) {
      first.end = first.followers.emplace_back(item_of(buffer)).end;
      item_of(buffer).most_bytes = 0;
    }
  }
  std::erase_if(items_, [](const Item& item) { return item.most_bytes == 0; });
  std::ranges::sort(items_, {}, &Item::start);
  by_end_.resize(items_.size());
  std::iota(by_end_.begin(), by_end_.end(), 0);
  std::ranges::sort(by_end_, {}, [&](size_t i) { return items_[i].end; });
}

void Compaction::place(std::span<const int64_t> values, std::byte* block, std::span<void*> addresses) {
  const auto put = [&](const Item& item, uint64_t offset) {
    // In a branch that is not taken, a size may be anything.
    const auto most = static_cast<int64_t>(item.most_bytes);
    const int64_t bytes = item.bytes_expr < 0 ? most : std::clamp<int64_t>(values[item.bytes_expr], 0, most);
    addresses[item.buffer] = block + offset;
    return offset + round_up(bytes, buffer_alignment(DeviceKind::cpu));
  };
  uint64_t floor = 0;
  auto below = by_end_.begin();
  for (Item& item : items_) {
    for (; items_[*below].end <= item.start; ++below) floor = std::max(floor, items_[*below].new_end);
    item.new_end = put(item, floor);
    for (const Item& follower : item.followers) item.new_end = put(follower, item.new_end);
  }
}

}  // namespace preheat
