// Small models with names, and the checks that the tests of sharding and of pipelines share.
#pragma once

#include <string>
#include <vector>

#include "parallel/parallelize.h"

namespace preheat::parallel {

struct Specimen {
  Graph graph;
  Names names;
};

// From the text form. Node N, counted from 0, has the name "tN".
Specimen from_text(std::string_view text);
Specimen with_numbered_names(Graph graph);

struct TransformerShape {
  int layers = 1;
  int64_t heads = 4;
  bool fuses_projections = false;  // one matrix gives the queries, keys and values
  bool merges_heads = false;       // attention's products have one axis for batch and heads
};

// Pre-norm blocks over x[batch, seq, 4*heads]. The weights of layer 0 are "0.q", "0.k", "0.v" or "0.qkv", "0.out",
// "0.up" and "0.down", and its result is "0.y".
Specimen transformer(const TransformerShape& shape);

// From sizes for the axes "data" and "model"; 0 leaves one out.
Mesh mesh_of(int data, int model);

Job parallelize(const Specimen& specimen, const Options& options);

// How the outputs of any rank differ from those of the specimen itself, at these dims; empty if they do not.
std::string find_job_difference(const Specimen& specimen, const Job& job, const std::vector<int64_t>& dims);

// "all_gather all_reduce", in order.
std::string collectives_of(const Graph& graph);
int64_t weight_elements(const Graph& graph);

// The message with which the options are refused, or nothing.
std::string refusal_of(const Specimen& specimen, const Options& options);

}  // namespace preheat::parallel
