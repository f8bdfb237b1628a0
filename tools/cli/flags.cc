#include "cli/flags.h"

#include <CLI/CLI.hpp>
#include <cmath>

#include "base/error.h"
#include "cache/parallelism.h"
#include "cache/request.h"
#include "cache/units.h"
#include "serialize/format.h"

namespace preheat::cli {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kMostQueued = 100'000;
constexpr int kMostRepeats = 100'000'000;
constexpr const char* kReferenceHelp = "An .onnx file, a tag, a digest (or the start of one), or a .heat package";
constexpr const char* kPickGroup = "To pick among the variants (default: all of them)";
constexpr const char* kTrainingGroup = "For a program that trains";
constexpr const char* kSettingsGroup = "Settings (see `preheat config`)";

// Each use of the flag takes one value, so a file name may follow it.
CLI::Option* add_repeated(CLI::App& app, const char* flag, std::vector<std::string>& values, const char* form,
                          const char* help) {
  return app.add_option(flag, values, help)->type_name(form)->allow_extra_args(false);
}

// The options of a program either ask for one, and then have defaults, or pick among those that are stored.
enum class Purpose { ask, pick };

void add_parallel_options(CLI::App& app, Arguments& arguments, const char* group) {
  const auto add_number = [&](const char* flag, std::optional<int>& value, const char* form, int most,
                              const char* help) {
    app.add_option(flag, value, help)->type_name(form)->check(CLI::Range(1, most).description(""))->group(group);
  };
  app.add_option("--mesh", arguments.mesh, "The ranks, along named axes")->type_name("AXIS=N,...")->group(group);
  app.add_option("--sharding", arguments.sharding, "How tensors lie on the mesh; otherwise the batch is split")
      ->type_name("PLAN.json|auto")
      ->group(group);
  add_number("--stages", arguments.stages, "S", kMostParts, "A pipeline of this many meshes");
  add_number("--chunks", arguments.chunks, "V", kMostParts, "The parts of the model that each stage has");
  add_number("--micro-batches", arguments.micro_batches, "M", kMostMicroBatches,
             "The parts that the batch goes through in");
  app.add_option("--schedule", arguments.schedule, "The order of a training pipeline's turns; otherwise 1f1b")
      ->type_name("gpipe|1f1b|1f1b-low-memory")
      ->group(group);
  add_repeated(app, "--cut", arguments.cuts, "TENSOR", "End a part of the pipeline there; * matches")->group(group);
  app.add_option("--bucket-size", arguments.bucket_size, "The size that closes a bucket of collectives; 0 makes none")
      ->type_name("SIZE")
      ->group(group);
  app.add_option("--bucket-end", arguments.bucket_ends, "Close a bucket at this collective instead")
      ->type_name("INDEX")
      ->allow_extra_args(false)
      ->check(CLI::Range(0, std::numeric_limits<int>::max()).description(""))
      ->group(group);
}

void add_program_options(CLI::App& app, Arguments& arguments, Purpose purpose) {
  const auto place = [&](CLI::Option* option, const char* fallback = nullptr) {
    if (purpose == Purpose::pick) {
      option->group(kPickGroup);
    } else if (fallback != nullptr) {
      option->description(fmt::format("{} (default: {})", option->get_description(), fallback));
    }
  };
  place(add_repeated(app, "--target", arguments.targets, "T", "cpu, cpu:x86-64-v3, cuda, cuda:sm_90"),
        "the GPU if there is one, else the CPU");
  place(add_repeated(app, "--dim", arguments.dims, "NAME=MIN..MAX", "The range, or the one size, of a symbolic dim"));
  place(add_repeated(app, "--shape", arguments.shapes, "INPUT=1x3xHxW", "An input's shape, in sizes or dim names"));
  place(
      add_repeated(app, "--bind", arguments.bindings, "INPUT=FILE.npy", "Freeze an input whose values decide a shape"));
  place(add_repeated(app, "--keep", arguments.kept, "TENSOR", "Add an inner tensor to the outputs"));
  place(add_repeated(app, "--state", arguments.states, "OUTPUT=INPUT",
                     "Keep an output on the device for the next run; * matches"));
  place(add_repeated(app, "--custom-op", arguments.custom_ops, "SPEC.json",
                     "The shapes and source of a custom operator"));
  place(app.add_option("--max-trips", arguments.max_trips, "The most trips that a loop has room for")
            ->type_name("N")
            ->check(CLI::Range(2, kMostTrips).description("")),
        "its count, else 4096");
  place(
      app.add_option("--precision", arguments.precision, "Of matmuls and convolutions")->type_name("f32|tf32|f16|bf16"),
      "the model's own");
  place(add_repeated(app, "--library", arguments.libraries, "NAME", "cublaslt: large matmuls on CUDA call cuBLASLt"));
  place(add_repeated(app, "--tuning", arguments.tuning_files, "FILE.json", "Schedules that `preheat tune` chose"));
  place(app.add_option("--streams", arguments.streams, "The most compute streams")
            ->type_name("N")
            ->check(CLI::Range(1, static_cast<int>(kMostStreams)).description("")),
        "4 on CUDA, 1 on the CPU");
  place(app.add_option("--train", arguments.train, "Make it a training step, with this loss and optimizer")
            ->type_name("TRAIN.json"));
  add_parallel_options(app, arguments, purpose == Purpose::pick ? kPickGroup : "For many devices");
}

void add_count(CLI::App& app, const char* flag, int& value, int least, int most, const char* help) {
  app.add_option(flag, value, help)->type_name("N")->check(CLI::Range(least, most).description(""));
}

void add_reference(CLI::App& app, Arguments& arguments, const char* name = "REF", const char* help = kReferenceHelp) {
  app.add_option(name, arguments.reference, help)->type_name("")->required();
}

void add_tag_option(CLI::App& app, Arguments& arguments) {
  app.add_option("--tag", arguments.tag, "Name the result, so that it runs without the file")->type_name("NAME");
}

void add_dry_run(CLI::App& app, Arguments& arguments) {
  app.add_flag("-n,--dry-run", arguments.dry_run, "Show what would go, and remove nothing");
}

void add_transfer_flags(CLI::App& app, Arguments& arguments, const char* reference_help) {
  app.add_option("REF", arguments.reference, reference_help)->type_name("");
  CLI::Option* file =
      add_repeated(app, "-f,--file", arguments.files, "FILE.lock", "The tags of these lock files, or only REF")
          ->allow_extra_args();
  app.add_option("--tag", arguments.tag, "Its name on arrival (default: REF, if that is a tag)")
      ->type_name("NAME")
      ->excludes(file);
  add_program_options(app, arguments, Purpose::pick);
}

void add_input_flags(CLI::App& app, Arguments& arguments) {
  CLI::Option* one = add_repeated(app, "--input", arguments.input_files, "NAME=FILE.npy", "One input");
  CLI::Option* all = app.add_option("--inputs", arguments.inputs_file, "Every input")->type_name("FILE.safetensors");
  app.add_flag("--random-inputs", arguments.random_inputs, "Seeded inputs, at each dim's --dim or upper bound")
      ->excludes(one, all);
}

void add_learning_rate(CLI::App& app, Arguments& arguments) {
  const auto set = [&arguments](float rate) {
    if (!std::isfinite(rate) || rate < 0)
      fail(ErrorKind::invalid, "--learning-rate is {}; give a number that is not negative, such as 0.001", rate);
    arguments.learning_rate = rate;
  };
  app.add_option_function<float>("--learning-rate", set, "The input learning_rate (with --random-inputs: 0.001)")
      ->type_name("X")
      ->group(kTrainingGroup);
}

void add_step_flags(CLI::App& app, Arguments& arguments) {
  add_learning_rate(app, arguments);
  app.add_option("--steps", arguments.steps, "Take N steps on the same inputs (default: 1)")
      ->type_name("N")
      ->check(CLI::Range(1, kMostRepeats).description(""))
      ->group(kTrainingGroup);
  const auto add_file = [&](const char* flag, std::optional<std::string>& path, const char* help) {
    app.add_option(flag, path, help)->type_name("FILE.safetensors")->group(kTrainingGroup);
  };
  add_file("--restore-state", arguments.state_to_restore, "Start from this checkpoint, or these exported weights");
  add_file("--save-state", arguments.state_to_save, "Write a checkpoint after the last step");
  add_file("--export-weights", arguments.weights_to_export, "Write the weights alone after the last step");
}

void add_device_flags(CLI::App& app, Arguments& arguments) {
  add_count(app, "--threads", arguments.threads, 1, kMostThreads, "CPU threads (default: all that may be used)");
  add_count(app, "--device", arguments.device, 0, std::numeric_limits<int>::max(), "The GPU's ordinal (default: 0)");
}

}  // namespace

// They are checked where the environment's and the config file's values are.
void add_common_flags(CLI::App& app, Arguments& arguments, Reach reach) {
  app.add_flag("--json", arguments.json, "Print the result, or the error, as JSON");
  const auto add = [&](const char* flag, const char* name, const char* form, const char* help) {
    const auto set = [&values = arguments.settings[name]](const std::string& value) { values = {value}; };
    app.add_option_function<std::string>(flag, set, help)->type_name(form)->group(kSettingsGroup);
  };
  // Appended one by one, since the flag may come both before the command and after it.
  const auto add_list = [&](const char* flag, const char* name, const char* form, const char* help) {
    const auto append = [&values = arguments.settings[name]](const std::string& value) { values.push_back(value); };
    app.add_option_function<std::string>(flag, append, help)
        ->type_name(form)
        ->trigger_on_parse()
        ->group(kSettingsGroup);
  };
  const auto add_switch = [&](const char* flag, const char* name, const char* help) {
    const auto set = [&values = arguments.settings[name]](int64_t count) { values = {count > 0 ? "true" : "false"}; };
    app.add_flag_function(flag, set, help)->group(kSettingsGroup);
  };
  add("--cache", "cache", "DIR", "The store (default: ~/.cache/preheat)");
  add_list("--read-only-cache", "read_only_caches", "DIR", "A store to look in after that; it repeats");
  add("--max-size", "max_size", "SIZE", "The size to keep the store within, such as 10G");
  add("--verify", "verify", "code|changed|all", "Which stored weights to checksum (default: changed)");
  add("--config", "config", "FILE", "The config file (default: ~/.config/preheat/config.json)");
  add_switch("--shared", "shared", "Let other users read the store");
  add_list("--trusted-key", "trusted_keys", "FILE.pub", "Take only code that this key has signed; it repeats");
  add("--sign-key", "sign_key", "FILE.key", "Sign what is built, tagged, exported or pushed");
  add("--nvrtc", "nvrtc", "FILE", "The NVRTC library to build with; CUDA 12's reaches older drivers");
  if (reach == Reach::local) return;
  add("--remote", "remote", "URL", "s3://BUCKET/PREFIX, oci://HOST/REPOSITORY, https://HOST/PATH or a folder");
  add("--remote-timeout", "remote_timeout", "TIME", "For all its transfers (default: 1h, or 10m where it is optional)");
  add_switch("--allow-unsigned", "allow_unsigned", "With no trusted keys, take whatever code the remote has");
  add("--rank-timeout", "rank_timeout", "TIME", "How long a rank waits for the others (default: 10m)");
}

void add_reference_and_options(CLI::App& app, Arguments& arguments) {
  add_reference(app, arguments);
  add_program_options(app, arguments, Purpose::ask);
}

void add_reference_and_picks(CLI::App& app, Arguments& arguments) {
  add_reference(app, arguments);
  add_program_options(app, arguments, Purpose::pick);
}

void add_build_flags(CLI::App& app, Arguments& arguments) {
  app.add_option("MODEL", arguments.reference, "An .onnx file")->type_name("");
  add_program_options(app, arguments, Purpose::ask);
  add_tag_option(app, arguments);
  CLI::Option* package =
      app.add_option("-o,--output", arguments.package, "Also write the result as a package")->type_name("FILE.heat");
  CLI::Option* dump =
      app.add_option("--dump-ir", arguments.dump_folder, "Write each intermediate form and kernel there")
          ->type_name("DIR");
  CLI::Option* strategy =
      app.add_option("--export-strategy", arguments.strategy_file, "Write the layouts and groups, for --sharding")
          ->type_name("FILE.json");
  CLI::Option* file =
      add_repeated(app, "-f,--file", arguments.files, "PROJECT.json", "Build all that it lists, and write a lock file")
          ->excludes(package, dump, strategy);
  app.add_option("--shard", arguments.shard, "Only the I-th of N parts of its tags")->type_name("I/N")->needs(file);
  CLI::Option* push = app.add_flag("--push", arguments.pushes, "Push the result to the remote");
  CLI::Option* server =
      app.add_option("--server", arguments.server, "Have `preheat serve` there build it")->type_name("URL");
  app.add_flag("--check", arguments.checks, "Build nothing: exit with status 3 if anything would be built")
      ->excludes(package, dump, strategy, push, server);
}

void add_inspect_flags(CLI::App& app, Arguments& arguments) {
  add_reference_and_picks(app, arguments);
  CLI::Option* gate = add_repeated(app, "--for", arguments.machines, "T[,driver=N]",
                                   "Exit with status 3 unless such a machine could run it");
  CLI::Option* html =
      app.add_option("--html", arguments.html_file, "Write a page with its timeline, memory and kernels")
          ->type_name("FILE.html");
  app.add_option("--trace", arguments.trace_file, "Add the times that `run --trace` measured")
      ->type_name("FILE.json")
      ->needs(html);
  app.add_flag("--dot", arguments.as_dot, "Print the graph of its kernels, for Graphviz")->excludes(gate, html);
}

void add_completion_flags(CLI::App& app, Arguments& arguments) {
  app.add_option("SHELL", arguments.reference, "bash, zsh or fish")
      ->type_name("")
      ->required()
      ->check(CLI::IsMember({"bash", "zsh", "fish"}).description(""));
}

void add_push_flags(CLI::App& app, Arguments& arguments) {
  add_transfer_flags(app, arguments, kReferenceHelp);
  app.add_flag("--repair", arguments.repair, "Also send what the remote seems to have");
}

void add_pull_flags(CLI::App& app, Arguments& arguments) {
  add_transfer_flags(app, arguments, "A tag or a digest on the remote, or an .onnx file");
  CLI::Option* target = app.get_option("--target");
  target->description(target->get_description() + " (default: those that run here)");
  app.add_flag("--all", arguments.all, "Every target's variants, and under mpirun every rank")->excludes(target);
}

void add_keygen_flags(CLI::App& app, Arguments& arguments) {
  app.add_option("NAME", arguments.reference, "Write NAME.key and NAME.pub (default: preheat)")->type_name("");
}

void add_serve_flags(CLI::App& app, Arguments& arguments) {
  ServerOptions& options = arguments.serving;
  const auto add_amount = [&](const char* flag, auto& value, auto parse, const char* form, const char* help) {
    const auto set = [&value, parse, flag](const std::string& text) {
      value = parse(text, flag);
      if (value == 0) fail(ErrorKind::invalid, "{} is {}; give more than that", flag, quote(text));
    };
    app.add_option_function<std::string>(flag, set, help)->type_name(form);
  };
  app.add_option("--listen", options.address, "Where (default: 127.0.0.1:8750)")->type_name("HOST:PORT");
  app.add_option("--read-token-file", options.read_token_file, "Tokens that may pull (or $PREHEAT_READ_TOKEN)")
      ->type_name("FILE");
  app.add_option("--write-token-file", options.write_token_file,
                 "Tokens that may also push and build (or $PREHEAT_WRITE_TOKEN)")
      ->type_name("FILE");
  add_count(app, "--workers", options.workers, 1, kMostThreads, "Builds at a time (default: 2)");
  add_count(app, "--queue", options.queue, 0, kMostQueued, "Builds that may wait (default: 64)");
  add_amount("--build-timeout", options.build_timeout, parse_seconds, "TIME", "For each build (default: 30m)");
  add_amount("--build-memory", options.build_memory, parse_bytes, "SIZE", "For each process of a build (default: 8G)");
  add_amount("--max-upload", options.max_upload, parse_bytes, "SIZE", "For each file (default: 16G)");
  add_amount("--upload-space", options.upload_space, parse_bytes, "SIZE", "For all uploaded models (default: 64G)");
  app.add_flag("--allow-custom-ops", options.allows_custom_ops, "Compile the C and CUDA source that clients send");
  app.add_option("--run-job", arguments.job_folder)->group("");  // how the server starts its own children
}

void add_check_flags(CLI::App& app, Arguments& arguments) {
  add_reference(app, arguments, "MODEL", "An .onnx file");
  add_program_options(app, arguments, Purpose::ask);
  add_input_flags(app, arguments);
}

void add_tune_flags(CLI::App& app, Arguments& arguments) {
  add_check_flags(app, arguments);
  app.remove_option(app.get_option("--tuning"));
  add_learning_rate(app, arguments);
  add_device_flags(app, arguments);
  app.add_option("-o,--output", arguments.tuning_output, "Write the winners, for --tuning")->type_name("FILE.json");
  app.add_flag("--retime", arguments.retime, "Also time the kernels that the index has a result for");
}

void add_run_flags(CLI::App& app, Arguments& arguments) {
  add_reference_and_options(app, arguments);
  add_input_flags(app, arguments);
  app.add_option("--outputs", arguments.outputs_file, "Save the outputs")->type_name("FILE.safetensors");
  app.add_option("--trace", arguments.trace_file, "Save a Chrome trace of the load and of one run")
      ->type_name("FILE.json");
  add_device_flags(app, arguments);
  add_count(app, "--repeat", arguments.repeat, 0, kMostRepeats, "Run N more times, and report their median time");
  app.add_flag("--require-hit", arguments.require_hit, "Build nothing: on a miss, say why and exit with status 3");
  app.add_flag("--no-graph", arguments.no_graph, "Launch CUDA kernels one by one, not as a graph");
  add_step_flags(app, arguments);
}

void add_set_weights_flags(CLI::App& app, Arguments& arguments) {
  add_reference(app, arguments, "MODEL", "An .onnx file");
  app.add_option("WEIGHTS", arguments.weights_file, "A checkpoint, or exported weights")->type_name("")->required();
  app.add_option("-o,--output", arguments.tuned_model, "The model to write")->type_name("FILE.onnx")->required();
}

void add_obtain_flags(CLI::App& app, Arguments& arguments) {
  add_run_flags(app, arguments);
  app.add_flag("--dry-run", arguments.dry_run, "Only describe the model file");
}

void add_ls_flags(CLI::App& app, Arguments& arguments) {
  app.add_option("REF", arguments.reference, "Only the variants of this model, tag, digest or package")->type_name("");
  app.add_option("--model", arguments.model_pattern, "Only models whose file's name matches")->type_name("PATTERN");
  CLI::Option* tag = app.add_option("--tag", arguments.tag, "Only those with a tag that matches")->type_name("PATTERN");
  add_repeated(app, "--target", arguments.targets, "T", "Only those for cpu, cuda or this exact target");
  app.add_option("--unused-for", arguments.age, "Only those unused for this long, such as 30d")->type_name("AGE");
  app.add_flag("--pinned", arguments.pinned, "Only pinned ones");
  app.add_flag("--untagged", arguments.untagged, "Only those without a tag")->excludes(tag);
}

void add_rm_flags(CLI::App& app, Arguments& arguments) {
  app.add_option("REF", arguments.references, "Tags, digests or .onnx files")->type_name("");
  add_repeated(app, "--model", arguments.model_names, "NAME", "Every variant that `preheat ls` shows under this name");
  add_dry_run(app, arguments);
}

void add_tag_flags(CLI::App& app, Arguments& arguments) {
  app.add_option("WORDS", arguments.references, "REF NAME points NAME at REF; NAME shows it; none lists every tag")
      ->type_name("");
  add_program_options(app, arguments, Purpose::pick);
  CLI::Option* history = app.add_flag("--history", arguments.history, "List what the tag has pointed to");
  CLI::Option* rollback = app.add_flag("--rollback", arguments.rollback, "Undo the tag's last move")->excludes(history);
  app.add_flag("--delete", arguments.deletes, "Remove the tag, and leave its variants")->excludes(history, rollback);
}

void add_gc_flags(CLI::App& app, Arguments& arguments) {
  app.add_option("--max-age", arguments.age, "Remove what is unused for this long, such as 30d")->type_name("AGE");
  app.add_option("--keep-last", arguments.keep_last, "On a remote, keep only each tag's last N values")
      ->type_name("N")
      ->check(CLI::Range(1, std::numeric_limits<int>::max()).description(""));
  add_dry_run(app, arguments);
}

void add_verify_flags(CLI::App& app, Arguments& arguments) {
  app.add_flag("--repair", arguments.repair, "Drop what is damaged, and rebuild the index");
}

void add_stats_flags(CLI::App& app, Arguments& arguments) {
  app.add_flag("--reset", arguments.reset, "Start the counts from zero, after showing them");
}

void add_export_flags(CLI::App& app, Arguments& arguments) {
  add_reference_and_picks(app, arguments);
  app.add_option("FILE,-o,--output", arguments.package, "The package to write")->type_name("FILE.heat")->required();
}

void add_import_flags(CLI::App& app, Arguments& arguments) {
  add_reference(app, arguments, "FILE", "A .heat package");
  add_tag_option(app, arguments);
}

void add_unpin_flags(CLI::App& app, Arguments& arguments) { add_reference(app, arguments); }

}  // namespace preheat::cli
