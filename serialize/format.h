// A program's stored form.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/target.h"
#include "preheat/error.h"
#include "program.pb.h"

namespace preheat {

inline constexpr uint32_t kFormatVersion = 1;

// Limits of the format, far above what any model needs.
inline constexpr uint64_t kMostBytes = uint64_t{1} << 48;  // of one buffer, blob or arena
inline constexpr uint32_t kMostStreams = 64;

// What the offsets of arena and weight buffers are multiples of.
inline uint64_t buffer_alignment(DeviceKind device) { return device == DeviceKind::cuda ? 256 : 64; }

// A program, package or store that only a later Preheat reads. It is not damage, so nothing repairs or removes it.
class NewerFormat : public Error {
 public:
  NewerFormat(std::string_view what, uint64_t found, uint32_t known);
};

// Equal programs give equal bytes. The program must have its format version and its blobs.
std::string encode_program(const pb::Program& program);

// Checks every index, size, offset and digest, so that the result is safe to use. Throws ErrorKind::corrupt or
// NewerFormat.
pb::Program decode_program(std::string_view bytes);

}  // namespace preheat
