#include <algorithm>
#include <cstring>

#include "mutate.h"

namespace preheat::fuzz {
namespace {

constexpr size_t kLongestSpan = 32;
// Infinity, NaN, the largest and the smallest number, 1e10, 0.5, -1.
constexpr uint32_t kFloatBits[] = {0x7f800000, 0x7fc00000, 0x7f7fffff, 1, 0x501502f9, 0x3f000000, 0xbf800000};

void overwrite_number(std::string& file, size_t at, Random& random) {
  constexpr size_t kWidths[] = {1, 2, 4, 8, 8, 8};
  const size_t width = std::min(random.pick(kWidths), file.size());
  at = std::min(at / width * width, file.size() - width);
  uint64_t number = 0;
  std::memcpy(&number, &file[at], width);
  number = width == 4 && random.one_in(2) ? random.pick(kFloatBits) : awkward_number(number, random);
  std::memcpy(&file[at], &number, width);
}

}  // namespace

uint64_t awkward_number(uint64_t old, Random& random) {
  constexpr int kEdges[] = {8, 16, 20, 24, 31, 32, 40, 48, 56, 62, 63, 63};
  switch (random.below(4)) {
    case 0: return old + random.below(5) - 2;
    case 1: return random.below(12) - 3;
    case 2: return random.below(2);
    default: {
      const uint64_t edge = uint64_t{1} << random.pick(kEdges);
      const uint64_t near = edge + random.below(3) - 1;
      return random.one_in(4) ? -near : near;
    }
  }
}

std::string mutate_bytes(std::string file, std::string_view donor, Random& random) {
  if (file.empty()) return std::string(donor.substr(0, random.below(kLongestSpan)));
  // Headers and tables of contents lie at the ends.
  const size_t from_end = random.below(std::min(file.size(), random.one_in(2) ? file.size() : 4 * kLongestSpan));
  const size_t at = random.one_in(4) ? file.size() - 1 - from_end : from_end;
  const size_t length = 1 + random.below(kLongestSpan);
  switch (random.below(10)) {
    case 0: file[at] = static_cast<char>(file[at] ^ (1 << random.below(8))); break;
    case 1: file.erase(at, length); break;
    case 2: file.insert(at, donor.substr(random.below(donor.size()), length)); break;
    case 3: file.resize(at); break;
    default: overwrite_number(file, at, random);
  }
  return file;
}

}  // namespace preheat::fuzz
