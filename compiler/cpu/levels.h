#pragma once

#include "cpu/skeletons.h"

namespace preheat {

// Quantised weights as the CPU keeps them: panels in which each column has 32 bits of levels at a time, beside panels
// of scales and zeros. A chunk of a panel becomes floats just before it is multiplied.
class LevelPanels {
 public:
  // Its floats stay in the first-level cache, and it is a whole number of words.
  static constexpr int64_t kChunkDepth = 96;

  // Rearranges the kernel's constants.
  LevelPanels(Kernel& kernel, int64_t tile_columns);

  void define(SourceWriter& out) const;
  // Writes `chunk_depth` steps from `first_k` on, of panel `first_panel`, to `panels`.
  void print_chunk(SourceWriter& out) const;
  // Adds that chunk's product with the row at starts[0] to `tile`, and stores no floats. It is for a product that has
  // one row, whose elements are `step` apart.
  void print_row(SourceWriter& out, std::string_view step) const;
  bool can_print_row() const;

 private:
  // Opens loops over the chunk's words, and gives the arguments that describe one.
  std::string open_words(SourceWriter& out) const;

  const Kernel& kernel_;
  const Levels& levels_;
  int64_t words_;
  int64_t blocks_;
};

}  // namespace preheat
