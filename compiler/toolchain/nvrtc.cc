#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "serialize/ranks.h"
#include "toolchain/nvrtc_library.h"
#include "toolchain/toolchain.h"

namespace preheat {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kModuleAlignment = 16;
constexpr size_t kMaxNvrtcLogBytes = 4000;

// An object is this, then the kernel's module. The kernel cache holds objects, so a change needs a new kObjectFormat.
struct ObjectHeader {
  uint64_t cubin_bytes = 0;
  uint64_t registers = 0;
  uint64_t shared_bytes = 0;
  uint64_t spill_bytes = 0;
};
constexpr int kObjectFormat = 1;

template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

// The largest number that stands before `unit` in ptxas's log, which has a paragraph for each function.
uint64_t largest_before(std::string_view log, std::string_view unit) {
  uint64_t largest = 0;
  for (size_t end = log.find(unit); end != std::string_view::npos; end = log.find(unit, end + 1)) {
    const size_t start = log.substr(0, end).find_last_not_of("0123456789") + 1;
    uint64_t value = 0;
    std::from_chars(log.data() + start, log.data() + end, value);
    largest = std::max(largest, value);
  }
  return largest;
}

class Nvrtc final : public Toolchain {
 public:
  Nvrtc(int sm, const std::string& library) : library_(load_nvrtc(library)) {
    require_architecture(sm);
    // ptxas's -v changes the cubin's bytes, so it is always on. The stack limit belongs to the whole process.
    flags_ = {fmt::format("--gpu-architecture=sm_{}", sm), "-std=c++17", "--ptxas-options=-v",
              "--modify-stack-limit=false"};
    // NVRTC's own cache opens the driver.
    if (library_.major >= 13) flags_.emplace_back("--no-cache");
    identity_ = fmt::format("NVRTC {} [object {}]", full_version(), kObjectFormat);
    for (const std::string& flag : flags_) identity_ += " " + flag;
  }

  const std::string& identity() const override { return identity_; }

  std::string compile(const std::string& source) const override {
    const Output output = run(source);
    const ObjectHeader header = {.cubin_bytes = output.cubin.size(),
                                 .registers = largest_before(output.log, " registers"),
                                 .shared_bytes = largest_before(output.log, " bytes smem"),
                                 .spill_bytes = largest_before(output.log, " bytes spill stores")};
    return bytes_of(header) + output.cubin + bytes_of<uint64_t>(output.ptx.size()) + output.ptx;
  }

  std::string link(std::span<const std::string> objects, pb::Program& program) const override {
    if (std::ssize(objects) != std::ranges::count_if(program.kernels(), has_code))
      fail_internal("a kernel has no object");
    std::string code;
    for (size_t i = 0; i < objects.size(); ++i) {
      ObjectHeader header;
      if (objects[i].size() < sizeof(header)) fail_internal("a kernel's object is cut short");
      std::memcpy(&header, objects[i].data(), sizeof(header));
      code.resize((code.size() + kModuleAlignment - 1) / kModuleAlignment * kModuleAlignment);
      pb::Kernel& kernel = *program.mutable_kernels(static_cast<int>(i));
      kernel.set_module_offset(code.size());
      kernel.set_module_bytes(objects[i].size() - sizeof(header));
      kernel.set_cubin_bytes(header.cubin_bytes);
      kernel.set_registers(header.registers);
      kernel.set_static_shared_bytes(header.shared_bytes);
      kernel.set_spill_bytes(header.spill_bytes);
      code.append(objects[i], sizeof(header));
    }
    // A cubin loads on any driver of its toolkit's major version.
    program.set_min_driver_version(library_.major * 1000);
    return code;
  }

 private:
  struct Output {
    std::string log;
    std::string cubin;
    std::string ptx;  // with its closing NUL
  };

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail(ErrorKind::failed, "NVRTC failed: {}", library_.nvrtcGetErrorString(result));
  }

  void require_architecture(int sm) const {
    int count = 0;
    check(library_.nvrtcGetNumSupportedArchs(&count));
    std::vector<int> supported(count);
    check(library_.nvrtcGetSupportedArchs(supported.data()));
    if (std::ranges::count(supported, sm) != 0) return;
    std::string names;
    for (const int other : supported) {
      if (other >= 80) names += fmt::format("{}sm_{}", names.empty() ? "" : ", ", other);
    }
    fail(ErrorKind::invalid, "NVRTC {}.{} cannot build for cuda:sm_{}; it builds for {}", library_.major,
         library_.minor, sm, names);
  }

  // nvrtcVersion() leaves out the patch level, which the comment at the top of any PTX has.
  std::string full_version() const {
    constexpr std::string_view kLead = "Cuda compilation tools, ";
    const std::string ptx = run("").ptx;
    const size_t lead = ptx.find(kLead);
    if (lead == std::string::npos) return fmt::format("{}.{}", library_.major, library_.minor);
    const size_t start = lead + kLead.size();
    return ptx.substr(start, ptx.find('\n', start) - start);
  }

  Output run(const std::string& source) const {
    nvrtcProgram program = nullptr;
    check(library_.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
    const std::unique_ptr<nvrtcProgram, decltype(library_.nvrtcDestroyProgram)> destroy(&program,
                                                                                        library_.nvrtcDestroyProgram);
    const auto fetch = [&](auto get_size, auto get_bytes) {
      size_t size = 0;
      check(get_size(program, &size));
      std::string bytes(size, '\0');
      check(get_bytes(program, bytes.data()));
      return bytes;
    };
    std::vector<const char*> flags;
    for (const std::string& flag : flags_) flags.push_back(flag.c_str());
    const nvrtcResult result = library_.nvrtcCompileProgram(program, static_cast<int>(flags.size()), flags.data());
    std::string log = fetch(library_.nvrtcGetProgramLogSize, library_.nvrtcGetProgramLog);
    if (result != NVRTC_SUCCESS) {
      fail(ErrorKind::failed, "NVRTC failed ({}); --dump-ir DIR keeps the generated source\n{}",
           library_.nvrtcGetErrorString(result), log.substr(0, kMaxNvrtcLogBytes).c_str());
    }
    return {.log = std::move(log),
            .cubin = fetch(library_.nvrtcGetCUBINSize, library_.nvrtcGetCUBIN),
            .ptx = fetch(library_.nvrtcGetPTXSize, library_.nvrtcGetPTX)};
  }

  NvrtcLibrary library_;
  std::vector<std::string> flags_;
  std::string identity_;
};

}  // namespace

std::unique_ptr<Toolchain> open_nvrtc(int sm, const std::string& library) {
  return std::make_unique<Nvrtc>(sm, library);
}

}  // namespace preheat
