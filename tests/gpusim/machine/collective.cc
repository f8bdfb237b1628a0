// Operations in which the lanes of a warp exchange values.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "machine/fragments.h"
#include "machine/halves.h"
#include "machine/warp.h"

namespace gpusim {

using Row = float __attribute__((vector_size(8 * sizeof(float))));

void Warp::collective(const Op& op, Mask mask) {
  if (op.action > Action::Barrier && mask != ~Mask{0}) {
    fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, op, std::countr_zero(mask), "a matrix instruction needs all 32 lanes");
  }
  if (op.action == Action::Shuffle) {
    shuffle(op, mask);
  } else if (op.action == Action::Ballot) {
    const Mask votes = true_lanes(op.in[1]) & mask;
    for_each_lane(mask, [&](int lane) { lanes(op.out[0])[lane] = votes & lanes(op.in[0])[lane]; });
  } else if (op.action == Action::LoadMatrix) {
    load_matrix(op);
  } else if (op.action == Action::Mma) {
    if (op.variant == Variant::F16) mma<Variant::F16>(op);
    if (op.variant == Variant::BF16) mma<Variant::BF16>(op);
    if (op.variant == Variant::Tf32) mma<Variant::Tf32>(op);
  }
}

void Warp::shuffle(const Op& op, Mask mask) {
  uint32_t values[kLanes];
  std::copy_n(lanes(op.in[1]), kLanes, values);
  for_each_lane(mask, [&](int lane) {
    const int amount = lanes(op.in[2])[lane] & 31, clamp = lanes(op.in[3])[lane] & 31;
    const int segment = lanes(op.in[3])[lane] >> 8 & 31, limit = (lane & segment) | (clamp & ~segment);
    int source = (lane & segment) | (amount & ~segment);
    if (op.variant == Variant::Up) source = lane - amount;
    if (op.variant == Variant::Down) source = lane + amount;
    if (op.variant == Variant::Butterfly) source = lane ^ amount;
    const bool in_range = op.variant == Variant::Up ? source >= limit : source <= limit;
    if (!in_range) source = lane;
    // What an absent lane gives is undefined.
    lanes(op.out[0])[lane] = (mask & lanes(op.in[0])[lane]) >> source & 1 ? values[source] : ~0u;
    if (op.out[1]) lanes(op.out[1])[lane] = in_range ? ~0u : 0;
  });
}

void Warp::load_matrix(const Op& op) {
  Places rows;
  locate(op, ~Mask{0} >> (kLanes - 8 * op.count), 16, false, rows);
  const auto load = [&](auto transposed) {
    for (int matrix = 0; matrix < op.count; ++matrix) {
      uint16_t cells[8][8];
      for (int row = 0; row < 8; ++row) std::memcpy(cells[row], rows[8 * matrix + row], sizeof cells[row]);
      uint32_t* out = lanes(op.out[matrix]);
#pragma GCC unroll 32
      for (int lane = 0; lane < kLanes; ++lane) {
        const Cell low = loaded_cell(lane, 0, transposed), high = loaded_cell(lane, 1, transposed);
        out[lane] = cells[low.row][low.column] | uint32_t{cells[high.row][high.column]} << 16;
      }
    }
  };
  op.variant == Variant::Transposed ? load(std::true_type{}) : load(std::false_type{});
}

template <Variant kType>
void Warp::mma(const Op& op) {
  constexpr bool kHalves = kType != Variant::Tf32;
  constexpr int kPerRegister = kHalves ? 2 : 1, kDepth = 8 * kPerRegister;
  const auto gather = [&](auto& matrix, const Reg* registers, int count, auto cell_of) {
    for (int index = 0; index < count * kPerRegister; ++index) {
      const uint32_t* bits = lanes(registers[index / kPerRegister]);
      const int shift = index % kPerRegister * 16;
      float values[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) {
        if (kType == Variant::F16) values[lane] = from_f16(bits[lane] >> shift);
        if (kType == Variant::BF16) values[lane] = from_bf16(bits[lane] >> shift);
        if (kType == Variant::Tf32) values[lane] = std::bit_cast<float>(bits[lane] & ~0x1fffu);  // unused low bits
      }
#pragma GCC unroll 32
      for (int lane = 0; lane < kLanes; ++lane) {
        const Cell cell = cell_of(lane, index);
        matrix[cell.row][cell.column] = values[lane];
      }
    }
  };
  alignas(Row) float a[16][kDepth], b[kDepth][8], product[16][8];
  gather(a, &op.in[0], 4, [](int lane, int i) { return kHalves ? half_a_cell(lane, i) : tf32_a_cell(lane, i); });
  gather(b, &op.in[4], 2, [](int lane, int i) { return kHalves ? half_b_cell(lane, i) : tf32_b_cell(lane, i); });

  for (int row = 0; row < 16; ++row) {
    Row sum = {};
#pragma GCC unroll 16
    for (int k = 0; k < kDepth; ++k) sum += a[row][k] * *reinterpret_cast<const Row*>(b[k]);
    std::memcpy(product[row], &sum, sizeof sum);
  }

  float result[4][kLanes];
  for (int index = 0; index < 4; ++index) {
    const float* addend = lanes<float>(op.in[6 + index]);
#pragma GCC unroll 32
    for (int lane = 0; lane < kLanes; ++lane) {
      const Cell cell = accumulator_cell(lane, index);
      result[index][lane] = addend[lane] + product[cell.row][cell.column];
    }
  }
  for (int index = 0; index < 4; ++index) std::copy_n(result[index], kLanes, lanes<float>(op.out[index]));
}

}  // namespace gpusim
