#include "cpu/working_memory.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "device/layout.h"

namespace preheat {
namespace {

constexpr uint64_t kHugePage = 2 << 20;
// Below this, faulting in small pages is quicker than clearing a huge one.
constexpr uint64_t kLeastForHugePages = 256 << 10;

}  // namespace

WorkingMemory::WorkingMemory(uint64_t bytes, Use use) : mapped_bytes_(round_up(bytes, kHugePage) + kHugePage) {
  mapping_ = mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping_ == MAP_FAILED) {
    fail(ErrorKind::failed, "cannot reserve {} MiB of working memory: {}; build with smaller --dim ranges", bytes >> 20,
         std::strerror(errno));
  }
  const auto address = reinterpret_cast<uintptr_t>(mapping_);
  data_ = static_cast<std::byte*>(mapping_) + (round_up(address, kHugePage) - address);
  // One fault in place of 512 keeps the first run close to a steady one. It is advice, so a refusal is no error.
  if (bytes < kLeastForHugePages) return;
  madvise(data_, round_up(bytes, kHugePage), use == Use::dense ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void WorkingMemory::clear() {
  // A process that has locked its memory cannot give any back.
  if (madvise(mapping_, mapped_bytes_, MADV_DONTNEED) != 0) std::memset(mapping_, 0, mapped_bytes_);
}

WorkingMemory::~WorkingMemory() { munmap(mapping_, mapped_bytes_); }

}  // namespace preheat
