// Where the ranks of a valid training program have each tensor that it changes.
#pragma once

#include <functional>
#include <vector>

#include "base/mesh.h"
#include "program.pb.h"

namespace preheat {

constexpr std::string_view kLearningRateInput = "learning_rate";

inline bool trains(const pb::Program& program) { return !program.trained().empty(); }

// Whether the ONNX file has it too.
inline bool is_initializer(const pb::Trained& tensor) {
  return tensor.role() == pb::Trained::WEIGHT || tensor.role() == pb::Trained::STATISTIC;
}

// Whether the rank has a part of it.
bool is_held_by(const pb::Trained& tensor, const Mesh& mesh, int rank);
// One rank for each distinct part, rising.
std::vector<int> owners_of(const pb::Trained& tensor, const Mesh& mesh);

uint64_t whole_bytes(const pb::Trained& tensor);
uint64_t part_bytes(const pb::Trained& tensor, const Mesh& mesh);
// Of all the parts that the program's rank has.
uint64_t trained_bytes(const pb::Program& program);

// Visits the runs of bytes that make up a rank's part, in order.
void for_each_run(const pb::Trained& tensor, const Mesh& mesh, int rank,
                  const std::function<void(uint64_t in_whole, uint64_t in_part, uint64_t bytes)>& visit);

}  // namespace preheat
