#include "base/error.h"
#include "cache/image.h"
#include "cli/build_project.h"
#include "cli/build_steps.h"
#include "cli/building.h"
#include "cli/parallel_options.h"
#include "cli/plan_facts.h"
#include "cli/remotes.h"
#include "cli/stores.h"
#include "cli/supplier.h"

namespace preheat::cli {
namespace {

BuildResult build(const Cache& cache, const Arguments& arguments) {
  TerminalObserver observer;
  RemoteSupplier supplier(builders_settings(cache.settings(), arguments.server), arguments.server, observer);
  return build_model(cache, arguments, supplier, observer);
}

void print_result(const BuildResult& result, const std::optional<Transfer>& pushed, const Arguments& arguments,
                  double milliseconds) {
  std::vector<Row> rows;
  for (const BuiltVariant& built : result.variants) rows.push_back(built_row(built));
  print_table(rows);
  for (const BuiltVariant& built : result.variants) {
    for (const std::string& cost : costs_of(read_program(built.stored))) fmt::print("Note: {}.\n", cost);
  }
  if (pushed) print_transfer("Pushed", *pushed);
  const std::string reference = arguments.package
                                    ? shell_word(*arguments.package)
                                    : arguments.tag.value_or(abbreviate(result.manifest)) + store_flags(arguments);
  const int ranks = result.variants[0].stored.variant.programs_size();
  fmt::print("Done in {}. To run it: {}preheat run {} --random-inputs\n", format_milliseconds(milliseconds),
             ranks > 1 ? fmt::format("mpirun -n {} ", ranks) : "", reference);
}

}  // namespace

void build_command(const Arguments& arguments, Phases& phases) {
  if (!arguments.files.empty()) return build_project(arguments, phases);
  if (arguments.reference.empty())
    fail(ErrorKind::invalid, "give an .onnx file, or -f PROJECT.json; see `preheat build --help`");
  const Cache cache = open_cache(arguments);
  if (arguments.tag) check_new_tag(cache, *arguments.tag);
  if (arguments.checks) return check_builds(cache, {arguments}, arguments.json);
  if (arguments.package) require_package_name(*arguments.package);
  if (arguments.strategy_file) require_strategy_file(arguments);
  const auto remote = arguments.pushes ? std::optional(open_remote_store(cache.settings())) : std::nullopt;

  const BuildResult result = build(cache, arguments);
  if (arguments.package) save_package(cache, *arguments.package, variants_of(result.variants));
  if (arguments.strategy_file) write_strategy(*arguments.strategy_file, result.variants[0].stored.variant);
  std::optional<Transfer> pushed;
  if (remote) pushed = push_variants(cache, *remote, variants_of(result.variants), {.tag = arguments.tag.value_or("")});
  phases.end("build");
  const double milliseconds = phases.all().back().milliseconds;
  if (!arguments.json) return print_result(result, pushed, arguments, milliseconds);
  Json::object({{"manifest", result.manifest},
                {"tag", arguments.tag},
                {"package", arguments.package},
                {"variants", Json::array(result.variants, built_json)},
                {"pushed", pushed ? transfer_json(*pushed) : Json()},
                {"build_ms", milliseconds}})
      .print();
}

}  // namespace preheat::cli
