// A kernel in the form that the simulator runs: a flat list of operations, each on all 32 lanes of a warp at once.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace gpusim {

inline constexpr int kLanes = 32;
using Mask = uint32_t;  // a bit for each lane

// A register holds 32 lanes of 64 bits if it is wide, otherwise of 32 bits, whatever its type. A predicate is all ones
// or zero. In finished code a register is its byte offset in the warp's frame; 0 is no register.
using Reg = uint32_t;

// Computes every lane, active or not, so it must not trap.
using Compute = void (*)(void* out, const void* a, const void* b, const void* c, const void* d);

enum class Space : uint8_t { Generic, Global, Shared, Local, Parameter };

// Static and dynamic shared memory lie apart, so that running off the end of the first is a fault.
inline constexpr uint32_t kStaticSharedBase = 0x400, kDynamicSharedBase = 0x10000;

// A generic address in one of these windows has the shared or local address as its low 32 bits.
inline constexpr uint64_t kSharedWindow = 0x2100'0000'0000'0000, kLocalWindow = 0x2200'0000'0000'0000;

enum class Action : uint8_t {
  Compute,
  Load,       // out = [in[0] + offset]
  Store,      // [in[0] + offset] = in[1...]
  CopyAsync,  // shared [in[0]] = global [in[1]], of which in[2] bytes are read
  CommitCopies,
  WaitCopies,  // until at most `offset` groups are pending
  Branch,      // to ops[offset]
  Exit,
  Trap,
  // The rest wait for other lanes: those that in[0] names, or from Barrier on, the whole warp.
  SyncWarp,
  Shuffle,  // of in[1], by in[2], within in[3]
  Ballot,   // of in[1]
  Barrier,
  LoadMatrix,
  Mma,  // in: 4 registers of A, 2 of B, 4 of C
};

enum class Variant : uint8_t { None, Up, Down, Butterfly, Index, Transposed, F16, BF16, Tf32 };

struct Op {
  Action action = Action::Compute;
  bool guard_negated = false;
  bool wide = false;  // Compute: the result. Memory: the address.
  Space space = Space::Generic;
  Reg guard = 0;
  Compute compute = nullptr;
  int rounding = 0;  // for fesetround; 0 is to nearest
  std::array<Reg, 4> out{};
  std::array<Reg, 10> in{};
  Variant variant = Variant::None;
  uint8_t bytes = 0;  // of one element
  uint8_t count = 0;  // of elements or matrices
  uint32_t line = 0;
  int64_t offset = 0;
};

struct Constant {
  Reg reg;
  bool wide;
  uint64_t bits;
};

struct Parameter {
  uint32_t offset, bytes;
  bool operator==(const Parameter&) const = default;
};

struct Code {
  std::string name;
  std::vector<Op> ops;
  std::vector<Constant> constants;
  std::array<Reg, 3> thread_index, block_size, block_index, grid_size;
  Reg lane_index;
  std::vector<Parameter> parameters;
  uint32_t frame_bytes = 0, local_bytes = 0, static_shared_bytes = 0;
};

// Turns register numbers (indices into `is_wide`) into offsets. PTX has thousands of short-lived registers; letting
// them share places keeps a warp's frame in the processor's cache.
void place_registers(Code& code, const std::vector<bool>& is_wide);

}  // namespace gpusim
