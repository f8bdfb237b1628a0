#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/target.h"
#include "ir/graph.h"
#include "program.pb.h"

namespace preheat {

// The size at which a bucket of collectives is closed.
constexpr uint64_t kDefaultBucketBytes = 25 << 20;

// The first line of the source of a CPU kernel in a CUDA program.
constexpr std::string_view kHostSourceMark = "// For the host.\n";

struct CompileOptions {
  Target target;
  Precision precision = Precision::model;
  int streams = 1;
  CpuLevel host_level = CpuLevel::x86_64_v2;     // for the CPU kernels of a CUDA program
  bool calls_cublaslt = false;                   // for the large matmuls of a CUDA program
  std::map<std::string, std::string> schedules;  // by tuning key; one that is not offered means the default
  uint64_t bucket_bytes = kDefaultBucketBytes;
  std::vector<int> bucket_ends;  // if there are any, buckets close at these collectives, whatever their size
  bool keeps_order = false;      // of the kernels, on one stream
};

// Receives each intermediate form under a file name such as "03-simplify.txt".
using DumpFunction = std::function<void(const std::string& file_name, const std::string& text)>;

// A tensor that kernels read from a weight pack.
struct PackedWeight {
  int buffer = 0;                       // in the plan; its max_bytes is the tensor's size
  std::function<Bytes(int rank)> make;  // folds, casts and packs it from the model's weights; any thread may call it
  uint32_t mesh_axes = 0;               // a bit for each axis along which ranks have different bytes
  bool is_initial = false;              // a trained tensor's first value, which no launch reads
};

// The kernels that have one tuning key.
struct Tunable {
  std::vector<std::string> schedules;  // that all of them offer, the default first
  std::set<uint32_t> kernels;          // in program.kernels
};

struct Compilation {
  // Planned and verified. It lacks what needs a toolchain or a store: the format version, the blobs, the kernels'
  // modules and resources, and each weight buffer's pack and offset.
  pb::Program program;
  // One whole translation unit for each of program.kernels but the library calls and the collectives, which are last.
  // No two are equal.
  std::vector<std::string> sources;
  std::vector<PackedWeight> weights;  // in the order of first use
  std::map<std::string, Tunable> tunables;
};

// A pure function of the graph and the options.
Compilation compile(Graph graph, const CompileOptions& options, const DumpFunction& dump = {});

}  // namespace preheat
