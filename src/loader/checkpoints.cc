#include "loader/checkpoints.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "base/error.h"
#include "base/float_conversion.h"
#include "base/replacement.h"
#include "base/suggest.h"
#include "loader/ranks.h"
#include "ranks/job.h"
#include "serialize/trained.h"
#include "tensor_files/checkpoint.h"

namespace preheat {
namespace {

DType held_dtype(const pb::Trained& tensor) { return static_cast<DType>(tensor.dtype()); }
DType model_dtype(const pb::Trained& tensor) { return static_cast<DType>(tensor.model_dtype()); }
std::vector<int64_t> whole_shape(const pb::Trained& tensor) { return {tensor.shape().begin(), tensor.shape().end()}; }

// The ranks of a model, which may be one.
class Crew {
 public:
  explicit Crew(const Model::Impl& model) : job_(model.job) {
    if (!trains(program_of(model))) refuse_for_not_training();
    if (job_ != nullptr) turn_.emplace(*job_);
  }

  MpiJob& job() const { return *job_; }

  // `work` returns what the rank has done, which must be what each has.
  void together(const std::function<std::string()>& work) const {
    if (job_ == nullptr) return (void)work();
    job_->together([&] { return intend(work()); });
  }

 private:
  MpiJob* const job_;
  std::optional<MpiJob::Turn> turn_;
};

class Saver {
 public:
  Saver(const Model::Impl& model, TrainedTensors& tensors, Saved what)
      : crew_(model), tensors_(tensors), what_(what), is_writer_(tensors.rank() == 0) {}

  void save(const std::string& path) {
    const std::vector<int> order = choose();
    crew_.together([&] {
      tensors_.prepare();
      if (is_writer_) file_.emplace(path).append(header(order));
      return fmt::format("{} after {} steps", what_ == Saved::weights ? "exports its weights" : "saves its state",
                         tensors_.steps());
    });
    for (const int index : order) save_tensor(index);
    crew_.together([&] {
      if (is_writer_) file_->commit();
      return "ends a checkpoint";
    });
  }

 private:
  const pb::Trained& tensor(int index) const { return tensors_.program().trained(index); }
  DType saved_dtype(int index) const { return (what_ == Saved::weights ? model_dtype : held_dtype)(tensor(index)); }

  // The format allows no gaps, so the widest elements go first to keep every tensor aligned. Then the names decide, so
  // that the file does not depend on the mesh.
  std::vector<int> choose() const {
    std::vector<int> order;
    for (int index = 0; index < tensors_.program().trained_size(); ++index) {
      if (what_ == Saved::everything || is_initializer(tensor(index))) order.push_back(index);
    }
    std::ranges::sort(order, {}, [&](int index) {
      return std::pair(-static_cast<int>(size_of(saved_dtype(index))), std::string_view(tensor(index).name()));
    });
    return order;
  }

  std::string header(const std::vector<int>& order) const {
    std::vector<TensorView> views;
    for (const int index : order)
      views.push_back({tensor(index).name(), saved_dtype(index), whole_shape(tensor(index))});
    return encode_checkpoint_header(views);
  }

  // Whatever may fail on one rank alone is done between meetings, so that no other is left waiting for a transfer.
  void save_tensor(int index) {
    const pb::Trained& saved = tensor(index);
    const std::vector<int> owners = owners_of(saved, tensors_.mesh());
    const bool is_owner = std::ranges::count(owners, tensors_.rank()) != 0;
    std::string part;
    std::string whole;
    crew_.together([&] {
      if (is_owner) part = tensors_.read(index);
      if (is_writer_ && owners.size() > 1) whole.resize(whole_bytes(saved));
      if (is_writer_) part.resize(part_bytes(saved, tensors_.mesh()));
      return "gathers " + quote(saved.name());
    });
    if (is_writer_) {
      for (const int owner : owners) {
        if (owner != 0) crew_.job().receive(owner, part);
        if (owners.size() == 1) {
          whole.swap(part);
          break;
        }
        for_each_run(saved, tensors_.mesh(), owner, [&](uint64_t in_whole, uint64_t in_part, uint64_t bytes) {
          std::memcpy(&whole[in_whole], &part[in_part], bytes);
        });
      }
    } else if (is_owner) {
      crew_.job().send(0, std::move(part));
    }
    crew_.together([&] {
      if (saved_dtype(index) != held_dtype(saved)) whole = convert_floats(whole, held_dtype(saved), saved_dtype(index));
      if (is_writer_) file_->append(whole);
      return "writes " + quote(saved.name());
    });
  }

  const Crew crew_;
  TrainedTensors& tensors_;
  const Saved what_;
  const bool is_writer_;
  std::optional<Replacement> file_;
};

// A file that was found to fit a program.
class Checkpoint {
 public:
  Checkpoint(const std::string& path, const pb::Program& program) : path_(path), stored_(read_checkpoint(path)) {
    const bool has_optimizer = std::ranges::any_of(
        program.trained(), [&](const pb::Trained& tensor) { return !is_initializer(tensor) && find(tensor.name()); });
    refuse_strangers(program);
    for (const pb::Trained& tensor : program.trained()) {
      if (has_optimizer || is_initializer(tensor)) check(tensor);
    }
  }

  int64_t steps() const { return steps_; }

  Bytes part_of(const pb::Trained& tensor, const Mesh& mesh, int rank) const {
    const HostTensor* stored = find(tensor.name());
    if (stored == nullptr) return {};
    const Bytes whole = stored->dtype == held_dtype(tensor)
                            ? stored->data
                            : Bytes::own(convert_floats(stored->data.view, stored->dtype, held_dtype(tensor)));
    if (tensor.splits().empty()) return whole;
    std::string part(part_bytes(tensor, mesh), '\0');
    for_each_run(tensor, mesh, rank, [&](uint64_t in_whole, uint64_t in_part, uint64_t bytes) {
      std::memcpy(&part[in_part], &whole.view[in_whole], bytes);
    });
    return Bytes::own(std::move(part));
  }

 private:
  const HostTensor* find(const std::string& name) const {
    const auto found = std::ranges::lower_bound(stored_, name, {}, &HostTensor::name);
    return found != stored_.end() && found->name == name ? &*found : nullptr;
  }

  // To leave one out would go on from other weights than were saved.
  void refuse_strangers(const pb::Program& program) const {
    std::set<std::string> known;
    for (const pb::Trained& tensor : program.trained()) known.insert(tensor.name());
    const HostTensor* of_optimizer = nullptr;
    for (const HostTensor& stored : stored_) {
      if (known.contains(stored.name)) continue;
      if (stored.name.starts_with(kOptimizerPrefix)) {
        if (of_optimizer == nullptr) of_optimizer = &stored;
        continue;
      }
      fail(ErrorKind::invalid,
           "{} has the tensor {}, which the program does not train{}; use the model and the 'trainable' that saved it, "
           "or put its weights into the model with `preheat set-weights`",
           quote(path_), quote(stored.name), did_you_mean(stored.name, std::vector(known.begin(), known.end())));
    }
    if (of_optimizer != nullptr) refuse_optimizer("has " + quote(of_optimizer->name) + ", which the program lacks");
  }

  [[noreturn]] void refuse_optimizer(const std::string& evidence) const {
    fail(ErrorKind::invalid,
         "{} is of another optimizer: it {}; build with the 'optimizer' that saved it, or restore exported weights to "
         "start a new one",
         quote(path_), evidence);
  }

  void check(const pb::Trained& tensor) {
    const HostTensor* stored = find(tensor.name());
    if (stored == nullptr && !is_initializer(tensor)) refuse_optimizer("lacks " + quote(tensor.name()));
    if (stored == nullptr) {
      fail(ErrorKind::invalid,
           "{} lacks the tensor {}, which the program trains; use the model and the 'trainable' that saved it, or put "
           "its weights into the model with `preheat set-weights`",
           quote(path_), quote(tensor.name()));
    }
    const bool is_exported = is_initializer(tensor) && stored->dtype == model_dtype(tensor);
    if ((stored->dtype != held_dtype(tensor) && !is_exported) || stored->shape != whole_shape(tensor)) {
      fail(ErrorKind::invalid,
           "{} has {} as {} [{}], and the program trains it as {} [{}]; use the model that saved it", quote(path_),
           quote(tensor.name()), name_of(stored->dtype), fmt::join(stored->shape, ", "), name_of(held_dtype(tensor)),
           fmt::join(tensor.shape(), ", "));
    }
    if (tensor.role() != pb::Trained::STEP) return;
    std::memcpy(&steps_, stored->data.view.data(), sizeof(steps_));
    if (steps_ < 0 || steps_ > INT64_MAX / 2)
      fail(ErrorKind::invalid, "{} is damaged: it counts {} steps; restore an earlier one", quote(path_), steps_);
  }

  const std::string path_;
  const std::vector<HostTensor> stored_;
  int64_t steps_ = 0;
};

}  // namespace

void save_trained(const Model::Impl& model, TrainedTensors& tensors, const std::string& path, Saved what) {
  Saver(model, tensors, what).save(path);
}

void restore_trained(const Model::Impl& model, TrainedTensors& tensors, const std::string& path) {
  const Crew crew(model);
  const pb::Program& program = program_of(model);
  std::optional<Checkpoint> checkpoint;
  crew.together(
      [&] { return fmt::format("restores a checkpoint of step {}", checkpoint.emplace(path, program).steps()); });
  crew.together([&] {
    tensors.assign(checkpoint->steps(), [&](int index) {
      return checkpoint->part_of(program.trained(index), tensors.mesh(), tensors.rank());
    });
    return "has restored a checkpoint";
  });
}

}  // namespace preheat
