#include "build/rank_programs.h"

#include <algorithm>
#include <map>
#include <set>

#include "serialize/ranks.h"
#include "toolchain/weight_packs.h"

namespace preheat {
namespace {

std::vector<int> axes_in(uint32_t bits, const Mesh& mesh) {
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(mesh.axes); ++axis) {
    if ((bits >> axis & 1) != 0) axes.push_back(axis);
  }
  return axes;
}

// The packs of one stage.
class StagePacks {
 public:
  explicit StagePacks(Compilation& stage)
      : stage_(stage), mesh_(mesh_of(stage.program)), sizes_(lay_out_weights(stage)) {
    mesh_axes_.resize(sizes_.size());
    for (const PackedWeight& weight : stage.weights)
      mesh_axes_[stage.program.plan().buffers(weight.buffer).index()] = weight.mesh_axes;
  }

  uint64_t bytes_of_all_ranks() const {
    uint64_t bytes = 0;
    for (size_t pack = 0; pack < sizes_.size(); ++pack)
      bytes += sizes_[pack] * mesh_.group_size(axes_in(mesh_axes_[pack], mesh_));
    return bytes;
  }

  pb::Program program_of(int rank, Transaction& transaction, const std::function<void(uint64_t)>& count_bytes) {
    pb::Program program = stage_.program;
    set_rank(program, rank);
    for (size_t pack = 0; pack < sizes_.size(); ++pack) {
      const int position = mesh_.position_in(axes_in(mesh_axes_[pack], mesh_), rank);
      if (!written_.contains({pack, position})) write({rank, mesh_axes_[pack]}, position, transaction, count_bytes);
      *program.add_weight_packs() = written_.at({pack, position});
    }
    return program;
  }

 private:
  void write(const PackChoice& choice, int position, Transaction& transaction,
             const std::function<void(uint64_t)>& count_bytes) {
    uint64_t in_pack = 0;
    const auto append = [&](size_t pack, std::string_view piece) {
      count_bytes(piece.size());
      transaction.append_to_pack(piece);
      in_pack += piece.size();
      if (in_pack < sizes_[pack]) return;
      written_[{pack, position}] = transaction.finish_pack();
      in_pack = 0;
    };
    write_weight_packs(stage_, sizes_, append, default_job_count(), choice);
  }

  const Compilation& stage_;
  const Mesh mesh_;
  const std::vector<uint64_t> sizes_;
  std::vector<uint32_t> mesh_axes_;                     // along which each pack differs
  std::map<std::pair<size_t, int>, pb::Blob> written_;  // by pack, and by the rank's position on those axes
};

int given_or_one(uint32_t count) { return static_cast<int>(std::max(count, 1U)); }

std::optional<parallel::Schedule> schedule_of(const pb::Request& request) {
  using enum parallel::Schedule;
  const std::string& name = request.parallelism().schedule();
  if (request.training().empty()) return std::nullopt;
  return name == "gpipe" ? gpipe : name == "1f1b-low-memory" ? one_for_one_low_memory : one_for_one;
}

}  // namespace

parallel::Options parallel_options(const pb::Request& request) {
  const pb::Parallelism& parallelism = request.parallelism();
  return {.mesh = mesh_of(parallelism.mesh()),
          .sharding = parallelism.sharding(),
          .pipeline = {given_or_one(parallelism.stages()), given_or_one(parallelism.chunks()),
                       given_or_one(parallelism.micro_batches()), schedule_of(request)},
          .cuts = {parallelism.cuts().begin(), parallelism.cuts().end()}};
}

void describe_pipeline(const parallel::Stage& stage, pb::Program& program) {
  if (stage.slots.empty() || program.mesh().empty()) return;
  pb::Pipeline& pipeline = *program.mutable_pipeline();
  for (const parallel::Slot& slot : stage.slots) {
    pb::Pipeline::Slot& stored = *pipeline.add_slots();
    stored.set_chunk(slot.chunk);
    stored.set_micro_batch(slot.micro_batch);
    stored.set_cost(slot.cost);
    stored.set_is_backward(slot.is_backward);
    pipeline.set_chunks(std::max(pipeline.chunks(), stored.chunk() + 1));
    pipeline.set_micro_batches(std::max(pipeline.micro_batches(), stored.micro_batch() + 1));
  }
}

Compilation merge_kernels(std::span<const Compilation> stages) {
  Compilation merged;
  std::set<std::string_view> names;  // each ends in a digest of the source
  for (const Compilation& stage : stages) {
    for (int i = 0; i < std::ssize(stage.sources); ++i) {
      if (!names.insert(stage.program.kernels(i).name()).second) continue;
      *merged.program.add_kernels() = stage.program.kernels(i);
      merged.sources.push_back(stage.sources[i]);
    }
  }
  return merged;
}

std::vector<pb::Program> write_ranks(std::span<Compilation> stages, Transaction& transaction,
                                     const std::function<void(uint64_t, uint64_t)>& progress) {
  std::vector<StagePacks> packs(stages.begin(), stages.end());
  uint64_t total = 0;
  for (const StagePacks& stage : packs) total += stage.bytes_of_all_ranks();
  uint64_t done = 0;
  const auto count_bytes = [&](uint64_t bytes) { progress(std::exchange(done, done + bytes), total); };

  const int ranks = mesh_of(stages[0].program).ranks();
  std::vector<pb::Program> programs;
  for (int rank = 0; rank < ranks; ++rank)
    programs.push_back(packs[rank * stages.size() / ranks].program_of(rank, transaction, count_bytes));
  return programs;
}

}  // namespace preheat
