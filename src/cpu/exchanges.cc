#include "cpu/exchanges.h"

#include <algorithm>

#include "serialize/format.h"
#include "serialize/ranks.h"

namespace preheat {

Exchanges::Exchanges(const pb::Program& program, MpiJob& job, std::span<const Communicator* const> groups)
    : program_(program),
      job_(job),
      groups_(groups),
      streams_(program.plan().streams()),
      is_awaited_(program.plan().events()) {}

void Exchanges::begin(const Call& call, std::span<void* const> addresses, std::chrono::steady_clock::time_point began) {
  call_ = &call;
  addresses_ = addresses;
  began_ = began;
}

bool Exchanges::admit(const pb::Launch& launch) {
  Stream& stream = streams_[launch.stream()];
  if (collective_of(program_, launch) != nullptr) {
    stream.queue.push_back(&launch);
    if (launch.has_record_event()) is_awaited_[launch.record_event()] = true;
    advance();
    return false;
  }
  job_.wait_until(
      [&] {
        advance();
        return stream.is_idle() && has_its_events(launch);
      },
      [this] { return describe_one_under_way(); });
  return true;
}

void Exchanges::finish() {
  job_.wait_until(
      [this] {
        advance();
        return std::ranges::all_of(streams_, &Stream::is_idle);
      },
      [this] { return describe_one_under_way(); });
  for (Stream& stream : streams_) {
    stream.queue.clear();
    stream.finished = 0;
  }
}

bool Exchanges::has_its_events(const pb::Launch& launch) const {
  return std::ranges::none_of(launch.wait_events(), [&](uint32_t event) { return is_awaited_[event]; });
}

// Returns whether a collective has finished.
bool Exchanges::advance(Stream& stream) {
  if (stream.is_idle()) return false;
  const pb::Launch& launch = *stream.queue[stream.finished];
  if (!stream.has_started) {
    if (!has_its_events(launch)) return false;
    if (call_->timeline != nullptr) stream.started_at = now();
    list_transfers(program_, launch, call_->values, addresses_, buffer_alignment(DeviceKind::cpu), transfers_);
    const Communicator& group = *groups_[collective_of(program_, launch)->group()];
    for (const Transfer& transfer : transfers_) group.start(transfer, stream.pending);
    stream.has_started = true;
  }
  if (!have_finished(stream.pending)) return false;
  if (call_->timeline != nullptr && call_->values[launch.grid_exprs(0)] > 0) {
    call_->timeline->push_back({&launch, stream.started_at, now()});
  }
  if (launch.has_record_event()) is_awaited_[launch.record_event()] = false;
  stream.has_started = false;
  ++stream.finished;
  return true;
}

void Exchanges::advance() {
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (Stream& stream : streams_) has_moved |= advance(stream);
  }
}

std::string Exchanges::describe_one_under_way() const {
  const Stream& stream = *std::ranges::find(streams_, true, &Stream::has_started);
  return describe_collective(program_, *stream.queue[stream.finished], call_->values);
}

double Exchanges::now() const {
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began_).count();
}

}  // namespace preheat
