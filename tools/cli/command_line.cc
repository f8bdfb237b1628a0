#include <CLI/CLI.hpp>

#include "base/error.h"
#include "cli/arguments.h"
#include "serialize/format.h"

namespace preheat::cli {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kMostRepeats = 100'000'000;
constexpr const char* kReferenceHelp = "An .onnx file, a tag, or a digest (or the start of one)";

// Each use of the flag takes one value, so a file name may follow it.
CLI::Option* add_repeated(CLI::App& app, const char* flag, std::vector<std::string>& values, const char* form,
                          const char* help) {
  return app.add_option(flag, values, help)->type_name(form)->allow_extra_args(false);
}

void add_common_flags(CLI::App& app, Arguments& arguments) {
  app.add_option("--cache", arguments.cache, "The store (default: $PREHEAT_CACHE, else $XDG_CACHE_HOME/preheat)")
      ->type_name("DIR");
  app.add_flag("--json", arguments.json, "Print the result, or the error, as JSON");
}

CLI::App& add_command(CLI::App& app, Arguments& arguments, const char* name, Command command, const char* summary,
                      const char* examples) {
  CLI::App& subcommand = *app.add_subcommand(name, summary);
  subcommand.footer(std::string("Examples:\n") + examples);
  subcommand.callback([&arguments, command] { arguments.command = command; });
  add_common_flags(subcommand, arguments);
  return subcommand;
}

void add_program_options(CLI::App& app, Arguments& arguments) {
  add_repeated(app, "--target", arguments.targets, "T",
               "cpu, cpu:x86-64-v3, cuda, cuda:sm_90 (default: the GPU if there is one, else the CPU)");
  add_repeated(app, "--dim", arguments.dims, "NAME=MIN..MAX", "The range, or the one size, of a symbolic dim");
  add_repeated(app, "--shape", arguments.shapes, "INPUT=1x3xHxW", "An input's shape, in sizes or dim names");
  add_repeated(app, "--bind", arguments.bindings, "INPUT=FILE.npy", "Freeze an input whose values decide a shape");
  app.add_option("--precision", arguments.precision, "Of matmuls and convolutions (default: the model's own)")
      ->type_name("f32|tf32|f16|bf16");
  app.add_option("--streams", arguments.streams, "The most compute streams (default: 4 on CUDA, 1 on the CPU)")
      ->type_name("N")
      ->check(CLI::Range(1, static_cast<int>(kMostStreams)).description(""));
}

void add_verify_option(CLI::App& app, Arguments& arguments) {
  const auto set = [&arguments](const std::string& name) {
    arguments.verify = name == "code" ? Verify::code : name == "all" ? Verify::all : Verify::changed;
  };
  app.add_option_function<std::string>("--verify", set, "Which stored weights to checksum (default: changed)")
      ->type_name("code|changed|all")
      ->check(CLI::IsMember({"code", "changed", "all"}).description(""));
}

void add_count(CLI::App& app, const char* flag, int& value, int least, int most, const char* help) {
  app.add_option(flag, value, help)->type_name("N")->check(CLI::Range(least, most).description(""));
}

void add_build(CLI::App& parent, Arguments& arguments) {
  CLI::App& app = add_command(parent, arguments, "build", build_command, "Compile a model into the store",
                              "  preheat build resnet.onnx --tag resnet\n"
                              "  preheat build bert.onnx --dim batch=1..8 --dim seq=1..512\n"
                              "  preheat build bert.onnx --dim batch=1 --dim seq=128 --target cpu --target cuda:sm_90");
  app.add_option("MODEL", arguments.reference, "An .onnx file")->type_name("")->required();
  add_program_options(app, arguments);
  app.add_option("--tag", arguments.tag, "Name the result, so that it runs without the model")->type_name("NAME");
  app.add_option("--dump-ir", arguments.dump_folder, "Write each intermediate form and kernel there")->type_name("DIR");
  add_verify_option(app, arguments);
}

void add_run(CLI::App& parent, Arguments& arguments) {
  CLI::App& app = add_command(parent, arguments, "run", run_command, "Run a program, building it first if need be",
                              "  preheat run resnet --input image=cat.npy --outputs logits.safetensors\n"
                              "  preheat run bert.onnx --inputs tokens.safetensors --require-hit\n"
                              "  preheat run bert --random-inputs --dim seq=128 --repeat 20 --json");
  app.add_option("REF", arguments.reference, kReferenceHelp)->type_name("")->required();
  add_program_options(app, arguments);
  CLI::Option* one = add_repeated(app, "--input", arguments.input_files, "NAME=FILE.npy", "One input");
  CLI::Option* all = app.add_option("--inputs", arguments.inputs_file, "Every input")->type_name("FILE.safetensors");
  app.add_flag("--random-inputs", arguments.random_inputs, "Seeded inputs, at each dim's --dim or upper bound")
      ->excludes(one, all);
  app.add_option("--outputs", arguments.outputs_file, "Save the outputs")->type_name("FILE.safetensors");
  add_count(app, "--threads", arguments.threads, 1, kMostThreads, "CPU threads (default: all that may be used)");
  add_count(app, "--device", arguments.device, 0, std::numeric_limits<int>::max(), "The GPU's ordinal (default: 0)");
  add_count(app, "--repeat", arguments.repeat, 0, kMostRepeats, "Run N more times, and report their median time");
  app.add_flag("--require-hit", arguments.require_hit, "Build nothing: on a miss, say why and exit with status 3");
  app.add_flag("--no-graph", arguments.no_graph, "Launch CUDA kernels one by one, not as a graph");
  add_verify_option(app, arguments);
}

void add_inspect(CLI::App& parent, Arguments& arguments) {
  CLI::App& app = add_command(parent, arguments, "inspect", inspect_command,
                              "Show a stored program, or what a model needs to be built",
                              "  preheat inspect bert.onnx\n"
                              "  preheat inspect bert --target cuda --json");
  app.add_option("REF", arguments.reference, kReferenceHelp)->type_name("")->required();
  add_program_options(app, arguments);
}

}  // namespace

Arguments parse_command_line(int count, const char* const* words) {
  Arguments arguments;
  CLI::App app("Compiles ONNX models ahead of time, stores them, and starts them in milliseconds.", "preheat");
  app.get_formatter()->column_width(34);
  app.set_version_flag("--version", "preheat " PREHEAT_VERSION);
  app.require_subcommand(0, 1);
  add_common_flags(app, arguments);
  add_build(app, arguments);
  add_run(app, arguments);
  add_inspect(app, arguments);
  add_command(app, arguments, "ls", ls_command, "List what the store holds", "  preheat ls\n  preheat ls --json");
  app.footer(
      "Examples:\n"
      "  preheat inspect model.onnx\n"
      "  preheat build model.onnx --dim batch=1..8 --tag mine\n"
      "  preheat run mine --random-inputs\n\n"
      "Exit status: 0 done, 1 failed, 2 bad usage or input, 3 miss, 4 corrupt.");
  try {
    app.parse(count, words);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return {};
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    fail(ErrorKind::invalid, "{}; see `preheat {}--help`", printable(error.what()),
         chosen.empty() ? "" : chosen[0]->get_name() + " ");
  }
  if (arguments.command == nullptr) fail(ErrorKind::invalid, "give a command\n\n{}", app.help());
  return arguments;
}

}  // namespace preheat::cli
