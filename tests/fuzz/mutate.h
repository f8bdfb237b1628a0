// Ways to change a valid file a little. Each makes one change, and may borrow from `donor`, another file of its kind.
#pragma once

#include <cstdint>
#include <iterator>
#include <random>
#include <string>
#include <string_view>

namespace preheat::fuzz {

// The same sequence on every machine, which the standard's distributions do not promise.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t below(uint64_t count) { return count == 0 ? 0 : engine_() % count; }
  bool one_in(uint64_t count) { return below(count) == 0; }
  template <typename Items>
  const auto& pick(const Items& items) {
    return items[below(std::size(items))];
  }

 private:
  std::mt19937_64 engine_;
};

// A neighbour of `old`, a small number, or one at the edge of some integer type.
uint64_t awkward_number(uint64_t old, Random& random);

std::string mutate_bytes(std::string file, std::string_view donor, Random& random);
// Changes one field at any depth, and keeps the lengths around it true. It needs no schema.
std::string mutate_protobuf(std::string file, std::string_view donor, Random& random);
// These change the header's text, and keep its length true.
std::string mutate_npy(std::string file, std::string_view donor, Random& random);
std::string mutate_safetensors(std::string file, std::string_view donor, Random& random);

}  // namespace preheat::fuzz
