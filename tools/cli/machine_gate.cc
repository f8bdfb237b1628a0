#include "cli/machine_gate.h"

#include <cstdio>

#include "base/error.h"
#include "cache/image.h"
#include "cli/arguments.h"
#include "cli/listing.h"
#include "cli/rank_facts.h"
#include "cli/text.h"
#include "cuda/cuda_program.h"
#include "cuda/gpu.h"

namespace preheat::cli {
namespace {

constexpr int64_t kOldestRelease = 100;  // less is CUDA's version, which nvidia-smi shows beside it

struct Machine {
  Target target;
  std::optional<int64_t> driver_release;
};

Machine parse_machine(std::string text) {
  const std::string typed = quote(text);
  std::erase(text, ' ');
  const size_t comma = std::min(text.find(','), text.size());
  const std::optional<Target> target = parse_target_choice(text.substr(0, comma)).exact;
  if (!target)
    fail(ErrorKind::invalid,
         "--for {} needs an explicit target, as in --for cuda:sm_89,driver=535 or --for cpu:x86-64-v3", typed);
  if (comma == text.size()) return {*target};
  constexpr std::string_view kDriver = ",driver=";
  const std::string rest = text.substr(comma);
  const auto release = rest.starts_with(kDriver)
                           ? parse_size(rest.substr(kDriver.size(), rest.find('.') - kDriver.size()))
                           : std::nullopt;
  if (!release || *release < kOldestRelease || target->device != DeviceKind::cuda ||
      rest.find(',', 1) != std::string::npos) {
    fail(ErrorKind::invalid,
         "--for {}: only a CUDA target takes more, and that is its driver's release, as in cuda:sm_89,driver=535",
         typed);
  }
  return {*target, release};
}

// From a toolchain such as "NVRTC release 12.9, V12.9.86 ...", as cuDriverGetVersion counts.
int nvrtc_version_in(const std::string& toolchain) {
  const size_t start = toolchain.find_first_of("0123456789", toolchain.find("NVRTC"));
  int major = 0;
  int minor = 0;
  // NOLINTNEXTLINE(cert-err34-c): a mismatch leaves zero, which no driver is older than.
  if (start != std::string::npos) std::sscanf(toolchain.c_str() + start, "%3d.%2d", &major, &minor);
  return (major * 1000) + (minor * 10);
}

// Returns what else to know.
std::string require_fit_for_gpu(const StoredVariant& stored, const pb::Program& program, const Machine& machine) {
  const Gpu gpu = imagine_gpu(machine.target.sm, machine.driver_release);
  require_runnable(gpu, program);
  std::vector<std::string> notes;
  int needed = static_cast<int>(program.min_driver_version());
  if (!cubin_runs_on(parse_target(program.target()).sm, gpu.sm)) {
    // A driver reads only the PTX of its own version of CUDA and of older ones.
    needed = std::max(needed, nvrtc_version_in(stored.variant.toolchain()));
    if (gpu.driver_version < needed) {
      fail(ErrorKind::failed,
           "the GPU would have to compile the PTX for {}, which needs {} or newer; build with --target cuda:sm_{}",
           program.target(), describe_driver(needed), gpu.sm);
    }
    notes.emplace_back("the driver compiles its PTX at the first start");
  }
  notes.push_back("needs " + describe_driver(needed) + " or newer");
  for (const std::string& library : required_libraries(program)) notes.push_back("needs " + printable(library));
  return join(notes, "; ");
}

}  // namespace

Verdict judge_for(const std::string& machine, const Candidates& candidates, const ProgramOptions& options) {
  const Machine parsed = parse_machine(machine);
  Verdict verdict = {.machine = machine};
  try {
    verdict.chosen = &choose_variant(candidates, {.options = options, .machine = parsed.target});
    const pb::Variant& variant = verdict.chosen->variant;
    // The ranks of a stage have the same kernels.
    const int stages = std::clamp<int64_t>(variant.request().parallelism().stages(), 1, variant.programs_size());
    for (int stage = 0; stage < stages; ++stage) {
      const pb::Program program = read_program(*verdict.chosen, stage * (variant.programs_size() / stages));
      if (parsed.target.device == DeviceKind::cuda)
        verdict.reason = require_fit_for_gpu(*verdict.chosen, program, parsed);
    }
    verdict.runs = true;
  } catch (const Error& error) {
    const bool is_verdict = error.kind() == (verdict.chosen == nullptr ? ErrorKind::miss : ErrorKind::failed);
    if (!is_verdict) throw;
    verdict.reason = error.what();
  }
  return verdict;
}

Json verdict_json(const Verdict& verdict) {
  return Json::object({{"machine", verdict.machine},
                       {"runs", verdict.runs},
                       {"digest", verdict.chosen != nullptr ? Json(verdict.chosen->digest) : Json()},
                       {"reason", verdict.reason.empty() ? Json() : Json(verdict.reason)}});
}

void print_verdicts(const std::vector<Verdict>& verdicts) {
  std::vector<Row> rows;
  for (const Verdict& verdict : verdicts) {
    Row& row = rows.emplace_back(Row{verdict.runs ? "runs" : "fails", printable(verdict.machine)});
    if (verdict.chosen == nullptr) continue;
    row.insert(row.end(), {printable(verdict.chosen->variant.request().target()), abbreviate(verdict.chosen->digest)});
    if (verdict.runs && !verdict.reason.empty()) row.push_back(verdict.reason);
  }
  print_table(rows);
}

void require_all_run(const std::vector<Verdict>& verdicts) {
  std::vector<std::string> reasons;
  for (const Verdict& verdict : verdicts) {
    if (!verdict.runs) reasons.push_back(fmt::format("on {}, {}", printable(verdict.machine), verdict.reason));
  }
  if (!reasons.empty()) throw ReportedError(ErrorKind::miss, join(reasons, "\n  "));
}

}  // namespace preheat::cli
