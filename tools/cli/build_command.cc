#include <algorithm>

#include "base/error.h"
#include "cache/catalogue.h"
#include "cli/building.h"
#include "cli/options.h"
#include "cli/text.h"

namespace preheat::cli {
namespace {

std::vector<Target> distinct_targets(const Arguments& arguments) {
  std::vector<Target> targets;
  for (const std::string& word : arguments.targets.empty() ? std::vector<std::string>{""} : arguments.targets) {
    for (const Target& target : targets_to_build(parse_target_choice(word), 0)) {
      if (std::ranges::count(targets, target) == 0) targets.push_back(target);
    }
  }
  return targets;
}

BuildResult build(const Store& store, const BuildJob& job) {
  TerminalObserver observer;
  try {
    return open_build_library().build(store, job, observer);
  } catch (const FileError& error) {
    fail(ErrorKind::failed,
         "{}; check the permissions and the free space there, or pick another store with --cache DIR", error.what());
  }
}

Json variant_json(const BuiltVariant& built) {
  const pb::Variant& variant = built.stored.variant;
  return Json::object({{"target", variant.request().target()},
                       {"key", variant.key()},
                       {"digest", built.stored.digest},
                       {"hit", built.hit},
                       {"kernels_compiled", built.kernels_compiled},
                       {"kernels_reused", built.kernels_reused},
                       {"bytes", stored_bytes(variant)}});
}

void print_result(const BuildResult& result, const Arguments& arguments, double milliseconds) {
  std::vector<Row> rows;
  for (const BuiltVariant& built : result.variants) {
    const std::string work = built.hit ? "already in the store"
                                       : fmt::format("{} compiled, {} reused",
                                                     count_of(built.kernels_compiled, "kernel"), built.kernels_reused);
    rows.push_back({built.hit ? "hit" : "built", built.stored.variant.request().target(),
                    abbreviate(built.stored.digest), format_bytes(stored_bytes(built.stored.variant)), work});
  }
  print_table(rows);
  const std::string reference = arguments.tag.value_or(abbreviate(result.manifest));
  const std::string cache = arguments.cache.empty() ? "" : " --cache " + shell_word(arguments.cache);
  fmt::print("Done in {}. To run it: preheat run {}{} --random-inputs\n", format_milliseconds(milliseconds), reference,
             cache);
}

}  // namespace

void build_command(const Arguments& arguments, Phases& phases) {
  if (arguments.tag) require_tag_name(*arguments.tag);
  const ParsedOptions options = parse_options(arguments);
  const BuildResult result = build(Store(arguments.cache), {.model_path = arguments.reference,
                                                            .targets = distinct_targets(arguments),
                                                            .options = options.program,
                                                            .verify = arguments.verify,
                                                            .tag = arguments.tag.value_or(""),
                                                            .dump_folder = arguments.dump_folder});
  phases.end("build");
  const double milliseconds = phases.all().back().milliseconds;
  if (!arguments.json) return print_result(result, arguments, milliseconds);
  Json::object({{"manifest", result.manifest},
                {"tag", arguments.tag},
                {"variants", Json::array(result.variants, variant_json)},
                {"build_ms", milliseconds}})
      .print();
}

}  // namespace preheat::cli
