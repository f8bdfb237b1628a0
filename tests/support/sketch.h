// Writes programs by hand, for tests of what comes after the compiler.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "preheat/dtype.h"
#include "preheat/error.h"
#include "program.pb.h"

namespace preheat {

// Each function that adds something returns its index.
struct Sketch {
  using Indices = std::vector<uint32_t>;

  pb::Program program;

  explicit Sketch(const std::string& target = "cuda:sm_90") {
    program.set_target(target);
    plan().set_streams(1);
  }

  pb::Plan& plan() { return *program.mutable_plan(); }

  uint32_t expr(pb::Expr::Op op, int64_t a, int64_t b = 0) {
    pb::Expr& e = *program.add_exprs();
    e.set_op(op);
    e.set_a(a);
    e.set_b(b);
    return program.exprs_size() - 1;
  }

  uint32_t constant(int64_t value) { return expr(pb::Expr::CONSTANT, value); }

  uint32_t dim(const std::string& name, int64_t min, int64_t max) {
    pb::Dim& added = *program.add_dims();
    added.set_name(name);
    added.set_min(min);
    added.set_max(max);
    return expr(pb::Expr::DIM, program.dims_size() - 1);
  }

  uint32_t buffer(uint64_t bytes, pb::Buffer::Kind kind = pb::Buffer::ARENA, uint32_t index = 0, uint64_t offset = 0) {
    pb::Buffer& added = *plan().add_buffers();
    added.set_max_bytes(bytes);
    added.set_kind(kind);
    added.set_index(index);
    added.set_offset(offset);
    return plan().buffers_size() - 1;
  }

  uint32_t input(const std::string& name, const Indices& shape, uint64_t bytes) {
    describe(*program.add_inputs(), name, shape);
    return buffer(bytes, pb::Buffer::INPUT, program.inputs_size() - 1);
  }

  uint32_t output(const std::string& name, const Indices& shape, uint64_t bytes) {
    describe(*program.add_outputs(), name, shape);
    return buffer(bytes, pb::Buffer::OUTPUT, program.outputs_size() - 1);
  }

  // Of a new kernel, whose parameters are the reads and then the writes.
  pb::Launch& launch(const std::string& name, const Indices& reads, const Indices& writes) {
    pb::Launch& added = *plan().add_launches();
    added.set_kernel(program.kernels_size());
    pb::Kernel& kernel = *program.add_kernels();
    kernel.set_name(name);
    for (const Indices* buffers : {&reads, &writes}) {
      for (const uint32_t index : *buffers) {
        added.add_buffers(index);
        pb::Parameter& parameter = *kernel.add_parameters();
        parameter.set_dtype(static_cast<uint32_t>(DType::f32));
        parameter.set_written(buffers == &writes);
      }
    }
    return added;
  }

 private:
  static void describe(pb::Tensor& tensor, const std::string& name, const Indices& shape) {
    tensor.set_name(name);
    tensor.set_dtype(static_cast<uint32_t>(DType::f32));
    tensor.mutable_shape_exprs()->Add(shape.begin(), shape.end());
  }
};

// Whether `action` throws an Error of that kind whose message has `part` in it.
template <typename Action>
testing::AssertionResult refuses(ErrorKind kind, const std::string& part, const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() == kind && std::string(error.what()).find(part) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "kind " << static_cast<int>(error.kind()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown; expected: " << part;
}

}  // namespace preheat
