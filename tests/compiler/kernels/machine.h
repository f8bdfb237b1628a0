#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "base/target.h"
#include "ir/graph.h"

namespace preheat {

// Tests that every machine must pass. The parameter is "cuda" or a CPU level. Code for a level that this CPU lacks is
// compiled for the level that it has, which tests the vector width and the tiles but not the instructions.
class OnMachine : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  using Inputs = std::vector<Array>;
  // Compiles once, and gives the outputs for each set of inputs.
  std::vector<std::vector<Array>> run(const Graph& graph, const std::vector<Inputs>& calls,
                                      Precision precision = Precision::model);
  void expect_like_interpreter(const Graph& graph, const std::vector<Inputs>& calls, double tolerance,
                               Precision precision = Precision::model);
  // With random inputs for each set of dims.
  void expect_like_interpreter_at(const Graph& graph, const std::vector<std::vector<int64_t>>& dims, double tolerance,
                                  Precision precision = Precision::model);

  Target target_;
};

}  // namespace preheat
