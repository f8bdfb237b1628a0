#include "job_interpreter.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>

#include "ir/interpreter.h"

namespace preheat {
namespace {

// A rank that waits in a collective.
struct Visit {
  const Node* node = nullptr;
  std::vector<int> members;  // in the order of the group; of a transfer, the sender and the receiver
  int root = 0;              // among them
  std::optional<Array> operand;
  Array result;  // at first only its dtype and shape
};

std::string part_of(const Array& array, size_t part, size_t parts) {
  const size_t length = array.bytes.view.size() / parts;
  return std::string(array.bytes.view.substr(part * length, length));
}

std::string reduced(const std::vector<Visit*>& visits) {
  const Array& first = *visits[0]->operand;
  std::vector<Scalar> totals;
  for (int64_t i = 0; i < first.size(); ++i) {
    Scalar& total = totals.emplace_back(first.at(i));
    for (const Visit* other : std::span(visits).subspan(1))
      total = apply(other->node->combine, first.dtype, first.dtype, std::array{total, other->operand->at(i)});
  }
  return std::string(Array::from_scalars(first.dtype, first.shape, totals).bytes.view);
}

std::string result_at(size_t position, const std::vector<Visit*>& visits) {
  std::string bytes;
  switch (visits[0]->node->op) {
    case Op::all_reduce: return reduced(visits);
    case Op::reduce_scatter: return part_of({.bytes = Bytes::own(reduced(visits))}, position, visits.size());
    case Op::all_gather:
      for (const Visit* visit : visits) bytes += visit->operand->bytes.view;
      return bytes;
    case Op::all_to_all:
      for (const Visit* visit : visits) bytes += part_of(*visit->operand, position, visits.size());
      return bytes;
    default: return std::string(visits[visits[0]->root]->operand.value().bytes.view);
  }
}

class Job {
 public:
  explicit Job(const Mesh& mesh) : mesh_(mesh), waiting_(mesh.ranks()), running_(mesh.ranks()) {}

  Array meet(int rank, const Node& node, std::span<const Array> operands, std::span<const int64_t> dims) {
    Visit visit = {.node = &node, .result = {node.dtype}};
    if (!operands.empty()) visit.operand = operands[0];
    for (const Expr& extent : node.shape) visit.result.shape.push_back(evaluate(extent, dims));
    const int peer = node.index.empty() ? 0 : static_cast<int>(evaluate(node.index[0], dims));
    if (node.op == Op::send || node.op == Op::recv) {
      visit.members = {rank, mesh_.member(node.axes, rank, peer)};
      if (node.op == Op::recv) std::ranges::reverse(visit.members);
    } else {
      for (int i = 0; i < mesh_.group_size(node.axes); ++i) visit.members.push_back(mesh_.member(node.axes, rank, i));
      visit.root = peer;
    }

    std::unique_lock lock(mutex_);
    waiting_[rank] = &visit;
    --running_;
    try_to_finish(visit);
    look_for_deadlock();
    changed_.wait(lock, [&] { return waiting_[rank] == nullptr || !failure_.empty(); });
    if (failure_.empty()) return visit.result;
    waiting_[rank] = nullptr;
    throw std::runtime_error(failure_);
  }

  void leave(const std::string& failure) {
    const std::lock_guard lock(mutex_);
    if (failure_.empty()) failure_ = failure;
    --running_;
    look_for_deadlock();
  }

  const std::string& failure() const { return failure_; }

 private:
  void try_to_finish(const Visit& last) {
    std::vector<Visit*> visits;
    for (const int member : last.members) {
      if (waiting_[member] == nullptr || waiting_[member]->members != last.members) return;
      visits.push_back(waiting_[member]);
    }
    const auto kind_of = [](const Node* node) { return node->op == Op::recv ? Op::send : node->op; };
    for (const Visit* visit : visits) {
      if (kind_of(visit->node) == kind_of(last.node) && visit->node->tag == last.node->tag &&
          visit->root == last.root && visit->result.dtype == last.result.dtype &&
          visit->result.shape == last.result.shape)
        continue;
      failure_ = "collectives that meet do not match";
      return;
    }
    for (size_t i = 0; i < visits.size(); ++i) visits[i]->result.bytes = Bytes::own(result_at(i, visits));
    for (const int member : last.members) waiting_[member] = nullptr;
    running_ += static_cast<int>(visits.size());
  }

  void look_for_deadlock() {
    const bool anyone_waits = std::ranges::count(waiting_, nullptr) < std::ssize(waiting_);
    if (running_ == 0 && anyone_waits && failure_.empty()) failure_ = "deadlock";
    changed_.notify_all();
  }

  const Mesh& mesh_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Visit*> waiting_;
  int running_;
  std::string failure_;
};

}  // namespace

std::vector<std::vector<Array>> interpret_job(std::span<const Graph> stages, std::span<const Array> inputs) {
  const Mesh& mesh = stages[0].mesh;
  Job job(mesh);
  std::vector<std::vector<Array>> outputs(mesh.ranks());
  const auto run = [&](int rank) {
    const auto meet = [&](const Node& node, std::span<const Array> operands, std::span<const int64_t> dims) {
      return job.meet(rank, node, operands, dims);
    };
    try {
      outputs[rank] = interpret(stages[stages.size() > 1 ? mesh.coordinate(rank, 0) : 0], inputs, {rank, meet});
      job.leave("");
    } catch (const std::exception& error) {
      job.leave(error.what());
    }
  };
  std::vector<std::thread> threads;
  for (int rank = 0; rank < mesh.ranks(); ++rank) threads.emplace_back(run, rank);
  for (std::thread& thread : threads) thread.join();
  if (!job.failure().empty()) throw std::runtime_error(job.failure());
  return outputs;
}

}  // namespace preheat
