#include "nccl/operation.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "machine/halves.h"

namespace gpusim::nccl {
namespace {

using Kind = Operation::Kind;

// As on a GPU, a minimum or maximum drops a NaN.
template <typename T>
T combine(api::Reduction reduction, T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if (reduction == api::Reduction::sum) return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
  if (reduction == api::Reduction::product) return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
  return std::isnan(a) || (reduction == api::Reduction::max ? b > a : b < a) ? b : a;
}

void reduce_into(const Operation& operation, uint8_t* total, const char* part) {
  const auto each = [&]<typename T>(T, auto widen, auto narrow) {
    for (size_t at = 0; at < operation.count * sizeof(T); at += sizeof(T)) {
      T a, b;
      std::memcpy(&a, total + at, sizeof(T));
      std::memcpy(&b, part + at, sizeof(T));
      a = static_cast<T>(narrow(combine(operation.reduction, widen(a), widen(b))));
      std::memcpy(total + at, &a, sizeof(T));
    }
  };
  const auto same = [](auto x) { return x; };
  switch (operation.type) {
    case api::DataType::i8: return each(int8_t{}, same, same);
    case api::DataType::u8: return each(uint8_t{}, same, same);
    case api::DataType::i32: return each(int32_t{}, same, same);
    case api::DataType::u32: return each(uint32_t{}, same, same);
    case api::DataType::i64: return each(int64_t{}, same, same);
    case api::DataType::u64: return each(uint64_t{}, same, same);
    case api::DataType::f16: return each(uint16_t{}, from_f16, to_f16);
    case api::DataType::bf16: return each(uint16_t{}, from_bf16, to_bf16);
    case api::DataType::f32: return each(float{}, same, same);
    case api::DataType::f64: return each(double{}, same, same);
  }
}

// An operation under way. Each message starts with a line that describes the call, which must equal the receiver's.
class Progress {
 public:
  Progress(Member& member, const Operation& operation)
      : operation_(operation),
        rank_(member.rank),
        ranks_(member.ranks),
        bytes_(operation.count * size_of(operation.type)) {
    const bool is_direct = operation.kind >= Kind::send;
    const auto channel = is_direct ? Mailbox::Channel::direct : Mailbox::Channel::collective;
    for (int peer = 0; peer < ranks_; ++peer) {
      if (is_direct && peer != operation.peer) continue;
      if (operation.kind != Kind::recv) sent_.push_back(member.mailbox.next_to(channel, peer));
      if (operation.kind != Kind::send) awaited_.push_back({member.mailbox.next_from(channel, peer)});
    }
    constexpr const char* kNames[] = {"AllReduce", "AllGather", "ReduceScatter", "Broadcast", "transfer", "transfer"};
    header_ = fmt::format("{} of {} elements of type {}, with operator {} and root {}\n",
                          kNames[static_cast<int>(operation.kind)], operation.count, static_cast<int>(operation.type),
                          static_cast<int>(operation.reduction), is_direct ? 0 : operation.peer);
  }

  // The two may overlap only as the manual's operations in place do.
  void add_ranges(Footprint& footprint) const {
    const Range read{operation_.from, operation_.from + read_bytes()};
    const Range written{operation_.to, operation_.to + written_bytes()};
    const uint64_t own = rank_ * bytes_;
    const bool is_in_place = operation_.kind == Kind::all_gather       ? read.begin == written.begin + own
                             : operation_.kind == Kind::reduce_scatter ? written.begin == read.begin + own
                                                                       : read.begin == written.begin;
    if (read.begin < read.end && written.begin < written.end && is_in_place) {
      return footprint.writes.push_back(operation_.kind == Kind::reduce_scatter ? read : written);
    }
    if (read.begin < read.end) footprint.reads.push_back(read);
    if (written.begin < written.end) footprint.writes.push_back(written);
  }

  void post(const LibraryWork::Locate& locate) const {
    const char* const from = read_bytes() > 0 ? reinterpret_cast<const char*>(locate(operation_.from)) : nullptr;
    for (size_t i = 0; i < sent_.size(); ++i) {
      const size_t start = operation_.kind == Kind::reduce_scatter ? i * bytes_ : 0;
      Mailbox::post(sent_[i], from ? header_ + std::string(from + start, bytes_) : header_);
    }
  }

  bool has_met_its_peers() {
    for (Awaited& awaited : awaited_) {
      if (!awaited.message) awaited.message = Mailbox::take(awaited.name);
      if (!awaited.message || awaited.message->starts_with(header_)) continue;
      throw Refusal{
          api::Result::invalid_usage,
          fmt::format("the calls do not match: this rank's is a {}, and another's a {}",
                      header_.substr(0, header_.size() - 1), awaited.message->substr(0, awaited.message->find('\n')))};
    }
    return std::ranges::all_of(awaited_, [](const Awaited& awaited) { return awaited.message.has_value(); }) &&
           std::ranges::all_of(sent_, Mailbox::was_taken);
  }

  void write(const LibraryWork::Locate& locate) const {
    if (written_bytes() == 0) return;
    uint8_t* const to = locate(operation_.to);
    for (size_t i = 0; i < awaited_.size(); ++i) {
      const char* const part = awaited_[i].message->data() + header_.size();
      if (operation_.kind == Kind::all_gather) {
        std::memcpy(to + i * bytes_, part, bytes_);
      } else if (operation_.kind == Kind::broadcast ? i == operation_.peer : i == 0) {
        std::memcpy(to, part, bytes_);
      } else if (operation_.kind != Kind::broadcast) {
        reduce_into(operation_, to, part);
      }
    }
  }

 private:
  struct Awaited {
    Mailbox::Name name;
    std::optional<std::string> message;
  };

  size_t read_bytes() const {
    if (operation_.kind == Kind::recv || (operation_.kind == Kind::broadcast && rank_ != operation_.peer)) return 0;
    return operation_.kind == Kind::reduce_scatter ? ranks_ * bytes_ : bytes_;
  }

  size_t written_bytes() const {
    return operation_.kind == Kind::send ? 0 : operation_.kind == Kind::all_gather ? ranks_ * bytes_ : bytes_;
  }

  Operation operation_;
  int rank_, ranks_;
  size_t bytes_;  // of one part
  std::string header_;
  std::vector<Mailbox::Name> sent_;
  std::vector<Awaited> awaited_;
};

struct Kernel {
  std::shared_ptr<Member> member;
  std::vector<Progress> operations;
  bool has_posted = false;

  bool can_end(const LibraryWork::Locate& locate) {
    if (member->is_aborted) return true;
    if (member->error != api::Result::success) return false;  // it hangs, as a real one would
    try {
      if (!std::exchange(has_posted, true)) {
        for (const Progress& operation : operations) operation.post(locate);
      }
      return std::ranges::count_if(operations, &Progress::has_met_its_peers) == std::ssize(operations);
    } catch (const Refusal& refusal) {
      member->error = report(refusal);
      return false;
    }
  }

  void end(const LibraryWork::Locate& locate) const {
    if (member->is_aborted) return;
    for (const Progress& operation : operations) operation.write(locate);
  }
};

}  // namespace

size_t size_of(api::DataType type) {
  constexpr size_t kSizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  return static_cast<size_t>(type) < std::size(kSizes) ? kSizes[static_cast<size_t>(type)] : 0;
}

LibraryWork make_work(const std::shared_ptr<Member>& member, const std::vector<Operation>& operations) {
  const auto kernel = std::make_shared<Kernel>(Kernel{member});
  LibraryWork work = {.name = "a kernel of NCCL",
                      .run = [kernel](const LibraryWork::Locate& locate) { kernel->end(locate); },
                      .can_end = [kernel](const LibraryWork::Locate& locate) { return kernel->can_end(locate); }};
  for (const Operation& operation : operations)
    kernel->operations.emplace_back(*member, operation).add_ranges(work.footprint);
  return work;
}

}  // namespace gpusim::nccl
