// What the parts of a program's validation share.
#pragma once

#include <algorithm>
#include <string_view>

#include "base/error.h"
#include "program.pb.h"

namespace preheat::validation {

using Indices = google::protobuf::RepeatedField<uint32_t>;

inline void require(bool holds, std::string_view otherwise) {
  if (!holds) fail(ErrorKind::corrupt, "the program is damaged: {}; build the model again", otherwise);
}

inline bool is_index(int64_t index, int64_t count) { return index >= 0 && index < count; }

inline bool are_indices(const Indices& indices, int64_t count) {
  return std::ranges::all_of(indices, [&](uint32_t index) { return index < count; });
}

// The steps and segments of a program whose other parts are valid.
void validate_host_work(const pb::Program& program, uint64_t code_bytes);

// The library calls of a program whose other parts are valid. Their sizes are checked when they are known.
void validate_libraries(const pb::Program& program);

// The mesh and the collectives of a program whose other parts are valid. Their sizes are checked when they are known.
void validate_ranks(const pb::Program& program);

// The trained tensors of a program whose other parts are valid.
void validate_trained(const pb::Program& program);

}  // namespace preheat::validation
