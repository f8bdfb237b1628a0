#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "compile.h"
#include "cuda/library_calls.h"
#include "kernel/kernel.h"
#include "kernel/source_writer.h"

namespace preheat {

// Collects a graph's signature and its kernels' launches into a program that is not planned yet.
class ProgramBuilder {
 public:
  ProgramBuilder(std::shared_ptr<const Graph> graph, const Target& target);

  // `arguments` are the values of the kernel's dims past the graph's own. Returns the kernel's index.
  uint32_t add_launch(const Kernel& kernel, KernelCode code, std::span<const Expr> arguments, bool on_host);
  // The call alone, without the kernels around it. It runs where `condition` is 1.
  void add_library_call(const LibraryCall& call, const Expr& condition);
  void add_collective(const Kernel& lowered);
  void add_step(NodeId id);
  Compilation finish() &&;

 private:
  static Bytes make_weight(const Graph& graph, const Parameter& parameter, int rank);
  static void describe_parameters(std::span<const Parameter> parameters, pb::Kernel& kernel);
  static pb::Kernel describe_library_kernel(const LibraryCall& call, std::span<const Parameter> parameters);

  uint32_t expr_id(const Expr& e);
  uint32_t atom_id(const Atom& atom);
  uint32_t operation_id(pb::Expr::Op op, int64_t a, int64_t b = 0);

  void require_whole_units();
  void add_signature();
  void add_trained();
  void describe_port(const Port& port, const Shape& shape, pb::Tensor& tensor);
  void add_port_buffer(const Port& port, pb::Buffer::Kind kind, int index);
  uint32_t add_buffer(pb::Buffer::Kind kind, DType dtype, const Shape& shape);
  uint32_t buffer_id(const Parameter& parameter);
  void limit_folded(const Node& constant) const;
  uint32_t weight_id(const Parameter& parameter);
  uint32_t kernel_id(const Kernel& kernel, KernelCode code, bool on_host);

  std::shared_ptr<const Graph> graph_;
  int64_t model_elements_ = 0;  // of its weights and tables
  Compilation result_;
  std::map<std::tuple<int, int64_t, int64_t>, uint32_t> operations_;
  std::map<NodeId, uint32_t> buffers_;  // by the node that is their home
  std::map<std::tuple<NodeId, DType, std::vector<Expr>>, uint32_t> weights_;
  std::map<std::string, uint32_t> kernels_;                    // by name, which ends in a digest of the source
  std::vector<std::pair<int, pb::Kernel>> codeless_launches_;  // each launch's number, and its kernel
};

}  // namespace preheat
