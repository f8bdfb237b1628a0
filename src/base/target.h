#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace preheat {

enum class DeviceKind { cpu, cuda };

// The x86 levels are in rising order: each has every feature of the one before.
enum class CpuLevel { x86_64_v2, x86_64_v3, x86_64_v4, aarch64 };

// An explicit target: "cpu:x86-64-v3" or "cuda:sm_90", never the bare "cpu" or "cuda".
struct Target {
  DeviceKind device = DeviceKind::cpu;
  CpuLevel level = CpuLevel::x86_64_v2;  // cpu only
  int sm = 0;                            // cuda only: 90 for compute capability 9.0

  bool operator==(const Target&) const = default;
};

Target parse_target(std::string_view text);
std::string to_string(const Target& target);
std::string_view name_of(CpuLevel level);

// The best level that this machine runs.
CpuLevel host_cpu_level();
bool runs_on(CpuLevel code, CpuLevel host);

// The arithmetic of matmuls and convolutions. Sums are always f32.
enum class Precision { model, f32, tf32, f16, bf16 };

Precision parse_precision(std::string_view text);
std::string_view name_of(Precision precision);

}  // namespace preheat
