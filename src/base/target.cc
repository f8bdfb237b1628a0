#include "base/target.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"

namespace preheat {
namespace {

constexpr std::array<std::string_view, 4> kLevelNames = {"x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64"};
constexpr std::array<std::string_view, 5> kPrecisionNames = {"model", "f32", "tf32", "f16", "bf16"};
constexpr int kOldestSm = 80;

}  // namespace

Target parse_target(std::string_view text) {
  if (text.starts_with("cpu:")) {
    const auto* found = std::ranges::find(kLevelNames, text.substr(4));
    if (found != kLevelNames.end()) return {.level = static_cast<CpuLevel>(found - kLevelNames.begin())};
  } else if (text.starts_with("cuda:sm_")) {
    int sm = 0;
    const auto [end, error] = std::from_chars(text.begin() + 8, text.end(), sm);
    if (error == std::errc() && end == text.end()) {
      if (sm < kOldestSm) fail(ErrorKind::invalid, "target {} is too old; the oldest is cuda:sm_80", quote(text));
      return {.device = DeviceKind::cuda, .sm = sm};
    }
  }
  fail(ErrorKind::invalid,
       "unknown target {}; use cpu, cpu:x86-64-v2, cpu:x86-64-v3, cpu:x86-64-v4, cpu:aarch64, cuda, or cuda:sm_NN "
       "such as cuda:sm_90",
       quote(text));
}

std::string to_string(const Target& target) {
  if (target.device == DeviceKind::cuda) return fmt::format("cuda:sm_{}", target.sm);
  return fmt::format("cpu:{}", name_of(target.level));
}

std::string_view name_of(CpuLevel level) { return kLevelNames.at(static_cast<size_t>(level)); }

CpuLevel host_cpu_level() {
#if defined(__aarch64__)
  return CpuLevel::aarch64;
#else
  if (__builtin_cpu_supports("x86-64-v4")) return CpuLevel::x86_64_v4;
  if (__builtin_cpu_supports("x86-64-v3")) return CpuLevel::x86_64_v3;
  if (__builtin_cpu_supports("x86-64-v2")) return CpuLevel::x86_64_v2;
  fail(ErrorKind::failed, "this CPU lacks SSE4.2; Preheat needs x86-64-v2 or newer");
#endif
}

bool runs_on(CpuLevel code, CpuLevel host) {
  return (code == CpuLevel::aarch64) == (host == CpuLevel::aarch64) && code <= host;
}

Precision parse_precision(std::string_view text) {
  const auto* found = std::ranges::find(kPrecisionNames, text);
  if (found == kPrecisionNames.end()) {
    fail(ErrorKind::invalid, "unknown precision {}; use f32, tf32, f16 or bf16", quote(text));
  }
  return static_cast<Precision>(found - kPrecisionNames.begin());
}

std::string_view name_of(Precision precision) { return kPrecisionNames.at(static_cast<size_t>(precision)); }

}  // namespace preheat
