#include "driver/cubin.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "fault.h"

namespace gpusim {
namespace {

constexpr uint8_t kFormatWithPayload = 4;
constexpr uint8_t kLaunchBounds = 0x05, kParameter = 0x17, kParameterBytes = 0x19, kRegisters = 0x2f;

// From sm_90 on, a kernel's shared section starts with the part that the system keeps.
constexpr uint64_t kReservedSharedBytes = 1024;

template <typename T>
T read(const char* at, size_t index = 0) {
  T value;
  std::memcpy(&value, at + index * sizeof value, sizeof value);
  return value;
}

// Calls f(attribute, value, payload) for each record of an .nv.info section.
void for_each_record(const char* image, const Elf64_Shdr& section, auto f) {
  for (const char *at = image + section.sh_offset, *end = at + section.sh_size; at + 4 <= end;) {
    const uint16_t value = read<uint16_t>(at, 1);
    f(read<uint8_t>(at, 1), value, at + 4);
    at += 4 + (at[0] == kFormatWithPayload ? value : 0);
  }
}

void read_kernel_record(KernelInfo& kernel, uint8_t attribute, uint16_t value, const char* payload) {
  if (attribute == kParameterBytes) kernel.parameter_bytes = value;
  if (attribute == kLaunchBounds) {
    kernel.max_threads = read<uint32_t>(payload, 0) * read<uint32_t>(payload, 1) * read<uint32_t>(payload, 2);
  }
  if (attribute == kParameter) {
    const size_t ordinal = read<uint16_t>(payload, 2);
    kernel.parameters.resize(std::max(kernel.parameters.size(), ordinal + 1));
    kernel.parameters[ordinal] = {read<uint16_t>(payload, 3), read<uint32_t>(payload, 2) >> 18};
  }
}

}  // namespace

Cubin read_cubin(const char* image) {
  const auto header = read<Elf64_Ehdr>(image);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_CUDA || header.e_shstrndx >= header.e_shnum) {
    fail(CUDA_ERROR_INVALID_IMAGE, "the ELF image is not a cubin");
  }
  Cubin cubin{.bytes = std::max(header.e_shoff + uint64_t{header.e_shnum} * header.e_shentsize,
                                header.e_phoff + uint64_t{header.e_phnum} * header.e_phentsize),
              .architecture = static_cast<uint8_t>(header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0))};
  const auto section_at = [&](size_t index) { return read<Elf64_Shdr>(image + header.e_shoff, index); };
  const auto text_at = [&](size_t table, size_t offset) { return image + section_at(table).sh_offset + offset; };

  for (size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr section = section_at(index);
    if (section.sh_type != SHT_NOBITS) cubin.bytes = std::max(cubin.bytes, section.sh_offset + section.sh_size);
    const std::string name = text_at(header.e_shstrndx, section.sh_name);
    const auto kernel_after = [&](std::string_view prefix) {
      return name.starts_with(prefix) ? &cubin.kernels[name.substr(prefix.size())] : nullptr;
    };
    if (name == ".nv.info") {
      const Elf64_Shdr symbols = section_at(section.sh_link);
      for_each_record(image, section, [&](uint8_t attribute, uint16_t, const char* payload) {
        if (attribute != kRegisters) return;
        const auto symbol = read<Elf64_Sym>(image + symbols.sh_offset, read<uint32_t>(payload, 0));
        cubin.kernels[text_at(symbols.sh_link, symbol.st_name)].registers = read<uint32_t>(payload, 1);
      });
    } else if (KernelInfo* described = kernel_after(".nv.info.")) {
      for_each_record(image, section, [&](auto... record) { read_kernel_record(*described, record...); });
    } else if (KernelInfo* owner = kernel_after(".nv.shared.")) {
      const uint64_t reserved = cubin.architecture >= 90 ? kReservedSharedBytes : 0;
      owner->static_shared_bytes = section.sh_size - std::min(section.sh_size, reserved);
    }
  }
  return cubin;
}

}  // namespace gpusim
