#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernel/kernel.h"
#include "kernel/source_writer.h"

namespace preheat {

// Prints steps for LANES neighbouring points of one loop at once, of which the first `count` exist. A step that is
// the same in all of them stays scalar, and one that has no vector form becomes a loop over the lanes.
class VectorPrinter {
 public:
  VectorPrinter(SourceWriter& out, const Kernel& kernel, int lanes);

  // Opens a loop from `first` to `end`, which is a multiple of LANES or the loop's extent. It declares `count`.
  void open_lanes(const Loop& loop, std::string_view first, std::string_view end);
  void close_lanes();

  void print_steps(const Sweep& sweep);
  // The sweep with its loops, inside any open lanes.
  void print_sweep(const Sweep& sweep);
  // The sweep with lanes along its innermost loop.
  void print_sweep_in_lanes(const Sweep& sweep);
  // A step that has been printed.
  std::string as_vector(int id) const;

 private:
  struct LaneRange {
    std::string first = "0";
    std::string end = "count";
  };

  void mark_varying(const Sweep& sweep);
  bool varies(const Expr& e) const;
  std::string in_lane(int id) const;
  std::optional<LaneRange> lanes_inside(std::span<const Expr> guards) const;
  std::optional<std::string> vector_form(const Step& step) const;
  void print_vector_total(int id, std::string_view name);
  void print_accumulation(int id, const std::string& total, bool all_lanes_exist);
  void print_by_lane(int id);

  SourceWriter& out_;
  const Kernel& kernel_;
  int lanes_;
  std::optional<int> lane_var_;
  std::vector<bool> varying_;
};

}  // namespace preheat
