#include "build/custom_objects.h"

#include <dlfcn.h>
#include <elf.h>
#include <gnu/lib-names.h>

#include <cstring>

#include "base/error.h"

namespace preheat {
namespace {

template <typename T>
T read_at(const std::string& object, uint64_t offset) {
  if (offset > object.size() || object.size() - offset < sizeof(T))
    fail(ErrorKind::failed, "the C compiler wrote a damaged object file");
  T value;
  std::memcpy(&value, object.data() + offset, sizeof(T));
  return value;
}

template <typename T>
void write_at(std::string& object, uint64_t offset, const T& value) {
  std::memcpy(object.data() + offset, &value, sizeof(T));
}

// Names that start with _ are the compiler's, and may come from its own library.
void require_in_c_library(const std::string& name) {
  static void* const libm_and_libc = dlopen(LIBM_SO, RTLD_LAZY);
  if (name.starts_with('_') || dlsym(libm_and_libc, name.c_str()) != nullptr) return;
  fail(ErrorKind::invalid, "it uses {}, which is in neither libc nor libm; define it in the source, as static",
       quote(name));
}

}  // namespace

void isolate_symbols(std::string& object, std::string_view kernel) {
  if (!object.starts_with(ELFMAG)) return;
  const auto header = read_at<Elf64_Ehdr>(object, 0);
  const auto section_at = [&](uint64_t index) { return header.e_shoff + index * header.e_shentsize; };
  for (uint64_t i = 0; i < header.e_shnum; ++i) {
    const auto symbols = read_at<Elf64_Shdr>(object, section_at(i));
    if (symbols.sh_type != SHT_SYMTAB) continue;
    auto strings = read_at<Elf64_Shdr>(object, section_at(symbols.sh_link));
    std::string names = object.substr(strings.sh_offset, strings.sh_size);
    // The local symbols come first.
    for (uint64_t at = symbols.sh_info * sizeof(Elf64_Sym); at < symbols.sh_size; at += sizeof(Elf64_Sym)) {
      auto symbol = read_at<Elf64_Sym>(object, symbols.sh_offset + at);
      const std::string name = &names.at(symbol.st_name);
      if (symbol.st_shndx == SHN_UNDEF) {
        require_in_c_library(name);
      } else if (name != kernel) {
        symbol.st_name = static_cast<Elf64_Word>(names.size());
        (names += fmt::format("{}.{}", kernel, name)) += '\0';
        write_at(object, symbols.sh_offset + at, symbol);
      }
    }
    strings.sh_offset = object.size();
    strings.sh_size = names.size();
    write_at(object, section_at(symbols.sh_link), strings);
    object += names;
  }
}

}  // namespace preheat
