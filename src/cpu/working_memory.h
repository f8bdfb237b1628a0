#pragma once

#include <cstddef>
#include <cstdint>

namespace preheat {

// Page-aligned memory that costs nothing until it is touched, so that a program built for large dims runs small ones
// in little memory.
class WorkingMemory {
 public:
  enum class Use { dense, sparse };

  explicit WorkingMemory(uint64_t bytes, Use use = Use::dense);
  WorkingMemory(const WorkingMemory&) = delete;
  ~WorkingMemory();

  std::byte* data() const { return data_; }
  // Makes it zeros by giving its pages back, so it writes nothing.
  void clear();

 private:
  void* mapping_ = nullptr;
  size_t mapped_bytes_ = 0;
  std::byte* data_ = nullptr;
};

}  // namespace preheat
