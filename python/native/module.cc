// preheat._native, which _native.pyi describes. The GIL guards the members of the classes here.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include "base/error.h"
#include "base/suggest.h"
#include "cuda/gpu.h"
#include "inputs.h"
#include "outputs.h"
#include "session/runner.h"
#include "tensor_files/tensor_files.h"

namespace preheat::python {
namespace {

// CU_STREAM_LEGACY. _tensors.borrow() has each producer make it wait for the tensor.
void* const kHandOverStream = reinterpret_cast<void*>(1);

class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;

  // Once the interpreter is exiting, it ends a daemon thread that asks for the GIL by unwinding it. That would abort
  // the process, so the thread is parked.
  ~ReleasedGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_;
};

auto without_gil(const auto& work) {
  const ReleasedGil released;
  return work();
}

void check_signals() {
  const nb::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

Fetch fetch_through(nb::object callback) {
  // Copies of the function are made without the GIL. The last goes with the VariantSet, or with a load that failed.
  const std::shared_ptr<nb::object> held(new nb::object(std::move(callback)), [](nb::object* object) {
    const nb::gil_scoped_acquire acquired;
    delete object;
  });
  return [held](const std::string& reference, std::span<const TensorView> inputs) {
    const std::string file = inputs.empty() ? "" : encode_safetensors(inputs);
    const nb::gil_scoped_acquire acquired;
    const nb::object store =
        (*held)(nb::bytes(reference.data(), reference.size()), nb::bytes(file.data(), file.size()));
    return store.is_none() ? std::nullopt : std::optional<std::string>(nb::cast<nb::bytes>(store).c_str());
  };
}

nb::dict run(Runner& runner, const nb::dict& inputs, nb::handle dtypes) {
  BorrowedTensors borrowed(dtypes, inputs.size());
  for (const auto& [name, value] : inputs) {
    std::string_view text;
    if (!nb::try_cast(name, text)) fail(ErrorKind::invalid, "an input's name must be a string");
    borrowed.add(text, value);
  }
  return to_python(without_gil([&] { return runner.run(borrowed.tensors(), kHandOverStream); }));
}

nb::list describe(const std::vector<TensorInfo>& tensors) {
  nb::list described;
  for (const TensorInfo& tensor : tensors) {
    nb::list shape;
    for (const auto& [name, range] : tensor.shape) {
      shape.append(!name.empty()            ? nb::object(to_text(name))
                   : range.min == range.max ? nb::cast(range.max)
                                            : nb::none());
    }
    described.append(nb::make_tuple(to_text(tensor.name), numpy_name(tensor.dtype), nb::tuple(shape)));
  }
  return described;
}

class Context {
 public:
  Context(std::shared_ptr<VariantSet> variants, int threads, nb::handle arena) {
    if (arena.is_none()) {
      runner_.emplace(std::move(variants), threads);
      return;
    }
    arena_.emplace(nb::none(), 1).add_writable("arena", arena);
    runner_.emplace(std::move(variants), threads, arena_->tensors()[0]);
  }

  nb::dict call(const nb::dict& inputs, nb::handle dtypes) { return run(Turn(*this).runner, inputs, dtypes); }
  void reset() { Turn(*this).runner.reset(); }

  nb::dict read_states() {
    const Turn turn(*this);
    std::vector<OwnedTensor> states = without_gil([&] { return turn.runner.read_states(); });
    return to_python(states);
  }

  int64_t steps() { return Turn(*this).runner.steps(); }

  void save(const nb::bytes& path, bool weights_only) {
    const Turn turn(*this);
    const std::string name = path.c_str();
    without_gil([&] { turn.runner.save(name, weights_only ? Saved::weights : Saved::everything); });
  }

  void restore(const nb::bytes& path) {
    const Turn turn(*this);
    const std::string name = path.c_str();
    without_gil([&] { turn.runner.restore(name); });
  }

  void close() {
    if (!runner_) return;
    const Turn turn(*this);
    runner_.reset();
    arena_.reset();
  }

 private:
  struct Turn {
    explicit Turn(Context& context) : runner(context.take_runner()), is_busy(context.is_busy_) { is_busy = true; }
    Turn(const Turn&) = delete;
    ~Turn() { is_busy = false; }

    Runner& runner;
    bool& is_busy;
  };

  Runner& take_runner() {
    if (!runner_) fail(ErrorKind::invalid, "the context is closed");
    if (is_busy_) fail(ErrorKind::invalid, "the context is in use by another thread; give each thread its own");
    return *runner_;
  }

  std::optional<BorrowedTensors> arena_;
  std::optional<Runner> runner_;
  bool is_busy_ = false;
};

using DimRanges = std::map<std::string, std::pair<int64_t, int64_t>>;

class Model {
 public:
  Model(const nb::bytes& reference, const std::string& target, const std::string& precision, const DimRanges& dims,
        int device, int threads, const std::vector<std::pair<std::string, nb::bytes>>& settings, nb::object fetch,
        bool may_build)
      : threads_(threads) {
    require_thread_count(threads);
    VariantSetOptions options = {.load = {.target = target, .precision = precision, .device = device},
                                 .fetch = fetch_through(std::move(fetch)),
                                 .may_build = may_build,
                                 .while_waiting = check_signals};
    for (const auto& [name, range] : dims) options.load.dims[name] = {range.first, range.second};
    for (const auto& [name, value] : settings) options.settings[name].emplace_back(value.c_str());
    const std::string name = reference.c_str();
    variants_ = without_gil([&] { return std::make_shared<VariantSet>(name, std::move(options)); });
  }

  Model(const Model&) = delete;

  nb::dict call(const nb::dict& inputs, nb::handle dtypes) {
    const Loan loan(*this);
    if (const HeldVariant* first = loan.variants->first(); first != nullptr && !first->signature().states.empty()) {
      fail(ErrorKind::invalid,
           "the model keeps state between calls; call a context, which `preheat.load(REF).context()` makes");
    }
    if (trains()) {
      fail(
          ErrorKind::invalid,
          "the model trains, and its weights belong to a context; call one, which `preheat.load(REF).context()` makes");
    }
    return run(*loan.runner, inputs, dtypes);
  }

  bool warm_up(const std::map<std::string, int64_t>& dims) {
    const Loan loan(*this);
    return without_gil([&] { return loan.runner->warm_up(dims); });
  }

  Context* make_context(std::optional<int> threads, nb::handle arena) const {
    return new Context(variants(), threads.value_or(threads_), arena);
  }

  std::optional<std::string> target() const {
    const HeldVariant* first = variants()->first();
    return first != nullptr ? std::optional(first->target()) : std::nullopt;
  }

  nb::tuple signature() const {
    const Signature all = variants()->signature();
    return nb::make_tuple(describe(all.inputs), describe(all.outputs), describe(all.states));
  }

  bool trains() const { return variants()->first() != nullptr && variants()->first()->signature().trains; }
  bool hides_open_sizes() const { return variants()->hides_open_sizes(); }
  uint64_t arena_bytes() const { return variants()->arena_bytes(); }

  // Calls that are under way keep what they need.
  void close() {
    idle_.clear();
    variants_.reset();
  }

 private:
  // A runner for one call, so that there are as many as there have been calls at once.
  struct Loan {
    explicit Loan(Model& lender) : model(lender), variants(lender.variants()) {
      if (model.idle_.empty()) model.idle_.push_back(std::make_unique<Runner>(variants, model.threads_));
      runner = std::move(model.idle_.back());
      model.idle_.pop_back();
    }
    Loan(const Loan&) = delete;
    ~Loan() {
      if (model.variants_) model.idle_.push_back(std::move(runner));
    }

    Model& model;
    const std::shared_ptr<VariantSet> variants;
    mutable std::unique_ptr<Runner> runner;
  };

  const std::shared_ptr<VariantSet>& variants() const {
    if (!variants_) fail(ErrorKind::invalid, "the model is closed; load it again");
    return variants_;
  }

  const int threads_;
  std::shared_ptr<VariantSet> variants_;
  std::vector<std::unique_ptr<Runner>> idle_;
};

bool has_gpu(int ordinal) {
  try {
    return find_gpu(ordinal).has_value();
  } catch (const Error&) {
    return false;
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type =
        nb::module_::import_("preheat._errors").attr("BY_STATUS")[nb::int_(static_cast<int>(error.kind()))];
    PyErr_SetObject(type.ptr(), to_text(error.what()).ptr());
  }
}

}  // namespace
}  // namespace preheat::python

NB_MODULE(_native, module) {
  namespace nb = nanobind;
  using namespace preheat::python;
  nb::set_leak_warnings(false);  // a job need not close its models before it exits
  nb::register_exception_translator(translate);
  module.attr("VERSION") = PREHEAT_VERSION;
  module.def("has_gpu", has_gpu);
  module.def("did_you_mean", [](std::string_view typed, const std::vector<std::string>& known) {
    return preheat::did_you_mean(typed, known);
  });
  define_gpu_result(module);
  nb::class_<Context>(module, "Context")
      .def("call", &Context::call)
      .def("reset", &Context::reset)
      .def("read_states", &Context::read_states)
      .def("steps", &Context::steps)
      .def("save", &Context::save)
      .def("restore", &Context::restore)
      .def("close", &Context::close);
  nb::class_<Model>(module, "Model")
      .def(nb::init<const nb::bytes&, const std::string&, const std::string&, const DimRanges&, int, int,
                    const std::vector<std::pair<std::string, nb::bytes>>&, nb::object, bool>())
      .def("call", &Model::call)
      .def("warm_up", &Model::warm_up)
      .def("make_context", &Model::make_context, nb::arg("threads").none(), nb::arg("arena").none())
      .def("target", &Model::target)
      .def("signature", &Model::signature)
      .def("trains", &Model::trains)
      .def("hides_open_sizes", &Model::hides_open_sizes)
      .def("arena_bytes", &Model::arena_bytes)
      .def("close", &Model::close);
}
