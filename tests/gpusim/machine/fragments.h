// Which matrix element each lane holds, from the PTX manual's figures for mma and ldmatrix. `index` counts a lane's
// elements through its registers, low half first. cute_check.cu compares these maps with CuTe's.
#pragma once

namespace gpusim {

struct Cell {
  int row, column;
};

// m16n8k16 on f16 or bf16: A is 16 x 16, B is 16 x 8.
constexpr Cell half_a_cell(int lane, int index) {
  return {lane / 4 + (index & 2) * 4, lane % 4 * 2 + (index & 1) + (index & 4) * 2};
}
constexpr Cell half_b_cell(int lane, int index) { return {lane % 4 * 2 + (index & 1) + (index & 2) * 4, lane / 4}; }

// m16n8k8 on tf32: A is 16 x 8, B is 8 x 8.
constexpr Cell tf32_a_cell(int lane, int index) { return {lane / 4 + (index & 1) * 8, lane % 4 + (index & 2) * 2}; }
constexpr Cell tf32_b_cell(int lane, int index) { return {lane % 4 + index * 4, lane / 4}; }

// C and D of both: 16 x 8.
constexpr Cell accumulator_cell(int lane, int index) {
  return {lane / 4 + (index & 2) * 4, lane % 4 * 2 + (index & 1)};
}

// ldmatrix: the row is the number of the lane that gave its address.
constexpr Cell loaded_cell(int lane, int index, bool transposed) {
  const int first_row = index / 2 * 8, across = lane / 4, along = lane % 4 * 2 + (index & 1);
  return transposed ? Cell{first_row + along, across} : Cell{first_row + across, along};
}

}  // namespace gpusim
