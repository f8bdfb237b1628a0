#pragma once

#include <set>
#include <string>

#include "kernel/kernel.h"
#include "kernel/source_writer.h"

namespace preheat {

// Prints the steps of a map or row kernel so that a thread takes several neighbouring elements, its lanes, and moves
// them in 16-byte accesses wherever they are provably contiguous and aligned. A step that differs from lane to lane is
// an array. Where nothing is gained there is one lane, and the steps are the shared printer's.
class LanePrinter {
 public:
  // The lanes lie along the innermost loop of the sweeps, or else along the innermost parallel loop.
  LanePrinter(const Kernel& kernel, bool in_sweeps);

  // The same kernel, whose divided loops count groups of lanes.
  const Kernel& kernel() const { return kernel_; }

  void print_prelude(SourceWriter& out) const;
  void print_total(SourceWriter& out, int id) const;
  void print_step(SourceWriter& out, int id) const;

 private:
  bool divide_loops(int64_t lanes);
  void find_arrays();
  bool is_packed(const Step& step) const;
  bool is_array(int id) const;
  std::string value_of(int id) const;
  void print_packed(SourceWriter& out, int id) const;

  Kernel kernel_;
  bool in_sweeps_;
  int64_t lanes_ = 1;
  std::set<int> divided_;  // loop variables
  std::set<int> by_lane_;  // steps that run once for each lane
};

}  // namespace preheat
