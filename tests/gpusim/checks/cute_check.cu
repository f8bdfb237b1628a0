// Compares the simulator's fragment maps with CuTe's traits, on the host. test_fragments.py builds and runs it.
#include <cstdio>
#include <cute/tensor.hpp>

#include "machine/fragments.h"

namespace {

using gpusim::Cell;

int compared = 0, wrong = 0;

void expect(const char* what, int lane, int index, Cell ours, Cell theirs) {
  ++compared;
  if (ours.row == theirs.row && ours.column == theirs.column) return;
  ++wrong;
  std::printf("%s: lane %d, element %d is (%d, %d), and in CuTe (%d, %d)\n", what, lane, index, ours.row, ours.column,
              theirs.row, theirs.column);
}

// CuTe numbers the cells of A (m, k), B (n, k) and C (m, n) with the first coordinate fastest.
template <typename Operation>
void compare_mma(Cell (*a_cell)(int, int), Cell (*b_cell)(int, int)) {
  using Traits = cute::MMA_Traits<Operation>;
  const typename Traits::ALayout a;
  const typename Traits::BLayout b;
  const typename Traits::CLayout c;
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < cute::size<1>(a); ++i)
      expect("A", lane, i, a_cell(lane, i), {a(lane, i) % 16, a(lane, i) / 16});
    for (int i = 0; i < cute::size<1>(b); ++i) expect("B", lane, i, b_cell(lane, i), {b(lane, i) / 8, b(lane, i) % 8});
    for (int i = 0; i < cute::size<1>(c); ++i) {
      expect("C", lane, i, gpusim::accumulator_cell(lane, i), {c(lane, i) % 16, c(lane, i) / 16});
    }
  }
}

// CuTe maps a bit of a lane's row, and a bit of a lane's result, to one numbering.
template <typename Operation>
void compare_load(bool transposed) {
  const typename cute::Copy_Traits<Operation>::SrcLayout source;
  const typename cute::Copy_Traits<Operation>::DstLayout result;
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < cute::size<1>(result) / 16; ++i) {
      int cell = 0;
      while (source(cell / 8, cell % 8 * 16) != result(lane, i * 16)) ++cell;
      expect("ldmatrix", lane, i, gpusim::loaded_cell(lane, i, transposed), {cell / 8, cell % 8});
    }
  }
}

}  // namespace

int main() {
  compare_mma<cute::SM80_16x8x16_F32F16F16F32_TN>(gpusim::half_a_cell, gpusim::half_b_cell);
  compare_mma<cute::SM80_16x8x16_F32BF16BF16F32_TN>(gpusim::half_a_cell, gpusim::half_b_cell);
  compare_mma<cute::SM80_16x8x8_F32TF32TF32F32_TN>(gpusim::tf32_a_cell, gpusim::tf32_b_cell);
  compare_load<cute::SM75_U32x1_LDSM_N>(false);
  compare_load<cute::SM75_U32x2_LDSM_N>(false);
  compare_load<cute::SM75_U32x4_LDSM_N>(false);
  compare_load<cute::SM75_U16x2_LDSM_T>(true);
  compare_load<cute::SM75_U16x4_LDSM_T>(true);
  compare_load<cute::SM75_U16x8_LDSM_T>(true);
  std::printf("%d cells compared, %d wrong\n", compared, wrong);
  return wrong != 0;
}
