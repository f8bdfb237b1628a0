#include "loader/ranks.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/launcher.h"
#include "base/tensor_bytes.h"
#include "cuda/driver.h"
#include "ranks/job.h"
#include "serialize/ranks.h"

namespace preheat {
namespace {

constexpr size_t kShownDigits = 12;

uint64_t fingerprint(std::string_view bytes) { return std::stoull(xxh3(bytes).substr(0, 16), nullptr, 16); }

std::string name_of(const ProgramImage& image) {
  return fmt::format("{} for {}", image.variant.empty() ? "a program" : image.variant.substr(0, kShownDigits),
                     image.program.target());
}

// States are left out, since each rank has its own part of them.
std::optional<uint64_t> fingerprint_values(const pb::Program& program, const Binder& binder,
                                           std::span<const TensorView> inputs, std::span<const char> is_on_gpu) {
  if (std::ranges::count(is_on_gpu, 0) != std::ssize(is_on_gpu)) return std::nullopt;
  uint64_t sum = 0;
  for (const TensorView& input : inputs) {
    if (std::ranges::count(program.states(), binder.index_of(input.name), &pb::State::input) != 0) continue;
    const std::string_view bytes = {static_cast<const char*>(input.data), *tensor_bytes(input.dtype, input.shape)};
    sum += fingerprint(input.name + xxh3(bytes));
  }
  return sum;
}

}  // namespace

Intent intend(const std::string& what) {
  return {.action = fingerprint(what), .describe = [what] { return what; }};
}

int choose_gpu(const pb::Program& program, int requested) {
  const std::optional<JobPlace> place = program.mesh().empty() ? std::nullopt : launched_place();
  if (!place || requested != 0 || mesh_of(program).ranks() == 1 || !program.target().starts_with("cuda:")) {
    return requested;
  }
  int count = 0;
  if (const std::optional<Driver> driver = open_driver()) {
    driver->check(driver->cuDeviceGetCount(&count), "count the GPUs");
  }
  return place->local_rank % std::max(count, 1);
}

void load_as_rank(Model::Impl& model, int64_t timeout_seconds, Phases& phases, const std::function<void()>& load) {
  const pb::Program& program = model.image.program;
  MpiJob& job = MpiJob::join(std::chrono::seconds(timeout_seconds));
  const MpiJob::Turn turn(job);
  phases.end("ranks");
  job.together([&] {
    const int ranks = mesh_of(program).ranks();
    if (job.size() != ranks || job.rank() != program.rank()) {
      fail(ErrorKind::invalid,
           "the launcher made this rank {} of {}, and MPI knows it as rank {} of {}; start it with the mpirun of the "
           "Open MPI that it loads, or with `srun --mpi=pmix`",
           program.rank(), ranks, job.rank(), job.size());
    }
    load();
    return intend("loads " + name_of(model.image));
  });
  job.together([&] {
    model.loaded->connect(job);
    return intend("connects its groups");
  });
  model.job = &job;
  phases.end("ranks");
}

Call bind_as_rank(const Model::Impl& model, Binder& binder, std::span<const TensorView> inputs,
                  std::span<const TensorView> held, std::span<const char> is_on_gpu) {
  Call call;
  model.job->together([&] {
    call = binder.bind(inputs, held);
    Intent intent = intend("runs " + name_of(model.image) + binder.with_dims());
    intent.data = fingerprint_values(model.image.program, binder, inputs, is_on_gpu);
    return intent;
  });
  return call;
}

void wait_for_other_ranks(const Model::Impl& model) {
  const MpiJob::Turn turn(*model.job);
  model.job->together([] { return intend("has made its last run"); });
}

}  // namespace preheat
