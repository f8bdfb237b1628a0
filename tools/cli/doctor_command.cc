#include <filesystem>

#include "base/error.h"
#include "cache/ed25519.h"
#include "cache/trust.h"
#include "cli/building.h"
#include "cli/json.h"
#include "cli/stores.h"
#include "cli/text.h"
#include "cpu/usable_cpus.h"
#include "cuda/driver.h"
#include "cuda/gpu.h"
#include "cuda/nccl.h"
#include "ranks/mpi.h"
#include "remote/remote.h"

namespace preheat::cli {
namespace {

// A machine that only builds needs no GPU, and one that only runs needs no compiler, so `missing` fails nothing.
struct Finding {
  std::string name;
  std::string status;  // ok, missing or broken
  std::string detail;
};

Finding examine(const std::string& name, const char* status_on_error, const std::function<std::string()>& check) {
  try {
    return {name, "ok", check()};
  } catch (const Error& error) {
    return {name, error.kind() == ErrorKind::invalid ? "broken" : status_on_error, error.what()};
  }
}

// Without its flags.
std::string tool_in(const std::string& identity) {
  return identity.substr(0, std::min(identity.find(" ["), identity.find(" -")));
}

int nvrtc_major_in(const std::string& identity) {
  return std::atoi(identity.c_str() + std::min(identity.size(), identity.find_first_of("0123456789")));
}

void examine_gpus(const Finding& nvrtc, std::vector<Finding>& findings) {
  std::optional<Driver> driver;
  const Finding opened = examine("driver", "broken", [&] {
    driver = open_driver();
    return driver ? "for " + describe_driver(driver->version) : "";
  });
  if (!driver && opened.status == "ok") {
    findings.push_back({"driver", "missing",
                        "no NVIDIA driver sees a GPU, so programs run on the CPU; install one, or start the container "
                        "with --gpus all"});
    return;
  }
  findings.push_back(opened);
  if (!driver) return;
  if (nvrtc.status == "ok" && nvrtc_major_in(nvrtc.detail) > driver->version / 1000) {
    findings.back() = {
        "driver", "broken",
        opened.detail + ", which cannot load what this NVRTC builds; update it, or give --nvrtc an older one"};
  }
  int count = 0;
  driver->cuDeviceGetCount(&count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    findings.push_back(examine(fmt::format("gpu {}", ordinal), "broken", [&] {
      const Gpu gpu = find_gpu(*driver, ordinal).value();
      return fmt::format("{}, cuda:sm_{}", gpu.name, gpu.sm);
    }));
  }
  findings.push_back(examine("nccl", "missing", [] {
    const Nccl opened_nccl;
    return "NCCL loads, for programs on several GPUs";
  }));
}

std::string examine_store(const Cache& cache) {
  const Store store = writable_store(cache);
  std::error_code unknown;
  std::filesystem::path nearest = std::filesystem::absolute(store.folder(), unknown);
  while (nearest.has_relative_path() && !std::filesystem::exists(nearest, unknown)) nearest = nearest.parent_path();
  const bool is_writable = std::filesystem::is_directory(nearest, unknown) && cache.files().is_writable(nearest);
  if (!is_writable && !store.exists()) {
    fail(ErrorKind::failed, "{} cannot be made; name another folder with --cache or PREHEAT_CACHE",
         quote(store.folder()));
  }
  if (!is_writable) return printable(store.folder()) + ", read-only: it serves hits and keeps no builds";
  return fmt::format("{}, {}, {} free", printable(store.folder()),
                     store.exists() ? count_of(std::ssize(store.list_tags()), "tag") : "not made yet",
                     format_bytes(std::filesystem::space(nearest, unknown).available));
}

std::string examine_keys(const Settings& settings) {
  ed25519::generate_private_key();  // which opens OpenSSL
  const Trust checks_the_keys(settings);
  return fmt::format("OpenSSL works; there are {}trusted keys, and {} sign key",
                     settings.trusted_keys.empty() ? "no " : "", Signer(settings).has_key() ? "a" : "no");
}

std::vector<Finding> examine_all(const Cache& cache) {
  const Target cpu = {.level = host_cpu_level()};
  const auto toolchain = [&](const Target& target) {
    return [&cache, target] { return tool_in(open_build_library().try_toolchain(cache, target)); };
  };
  std::vector<Finding> findings = {
      {"cpu", "ok", fmt::format("{}, {}", to_string(cpu), count_of(usable_cpus(), "thread"))},
      examine("compiler", "missing", toolchain(cpu)),
      examine("nvrtc", "missing", toolchain(parse_target("cuda:sm_80")))};
  for (Finding& tool : findings) {
    if (tool.status == "missing" && tool.detail.find("was not found") == std::string::npos) tool.status = "broken";
  }
  examine_gpus(Finding(findings.back()), findings);
  findings.push_back(examine("mpi", "missing", [] {
    mpi::library();
    return "Open MPI loads, for programs that have ranks";
  }));
  findings.push_back(examine("store", "broken", [&] { return examine_store(cache); }));
  for (const Miss& left_out : cache.left_out()) {
    if (left_out.what() != findings.back().detail) findings.push_back({"read-only store", "broken", left_out.what()});
  }
  findings.push_back(examine("signatures", "missing", [&] { return examine_keys(cache.settings()); }));
  findings.push_back(examine("remote", "broken", [&]() -> std::string {
    const std::string& remote = cache.settings().remote;
    return remote.empty() ? "none is set" : printable(open_remote(remote, {})->name()) + ", which was not contacted";
  }));
  return findings;
}

}  // namespace

void doctor_command(const Arguments& arguments, Phases& /*phases*/) {
  const std::vector<Finding> findings = examine_all(open_cache(arguments));
  std::vector<std::string> broken;
  for (const Finding& finding : findings) {
    if (finding.status == "broken") broken.push_back(finding.name);
  }
  if (arguments.json) {
    const auto to_json = [](const Finding& one) {
      return Json::object({{"name", one.name}, {"status", one.status}, {"detail", one.detail}});
    };
    Json::object({{"ok", broken.empty()}, {"checks", Json::array(findings, to_json)}}).print();
  } else {
    std::vector<Row> rows;
    for (const Finding& finding : findings) rows.push_back({finding.status, finding.name, finding.detail});
    print_table(rows);
  }
  if (!broken.empty())
    throw ReportedError(ErrorKind::failed, "`preheat doctor` says how to mend these: " + join(broken, ", "));
}

}  // namespace preheat::cli
