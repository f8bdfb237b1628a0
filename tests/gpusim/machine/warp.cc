// Control flow and arithmetic.
#include "machine/warp.h"

#include <algorithm>
#include <cfenv>
#include <cstring>

namespace gpusim {
namespace {

constexpr auto kLaneBits = [] {
  std::array<Mask, kLanes> bits{};
  for (int lane = 0; lane < kLanes; ++lane) bits[lane] = 1u << lane;
  return bits;
}();

template <typename T>
void blend(T* __restrict to, const T* __restrict from, Mask mask) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const T chosen = mask & kLaneBits[lane] ? ~T{0} : 0;
    to[lane] = (from[lane] & chosen) | (to[lane] & ~chosen);
  }
}

}  // namespace

Warp::Warp(Block& block, uint32_t first_thread, uint32_t threads)
    : block_(block),
      first_thread_(first_thread),
      present_(~Mask{0} >> (kLanes - threads)),
      frame_(block.code.frame_bytes / sizeof(CacheLine)),
      local_(kLanes * size_t{block.code.local_bytes}) {
  const Code& code = block.code;
  std::memset(frame_.data(), kPoison, code.frame_bytes);
  for (const Constant& constant : code.constants) {
    if (constant.wide) std::fill_n(lanes<uint64_t>(constant.reg), kLanes, constant.bits);
    if (!constant.wide) std::fill_n(lanes(constant.reg), kLanes, constant.bits);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    lanes(code.lane_index)[lane] = lane;
    const auto thread = unflatten(first_thread + lane, block.grid.threads);
    for (int axis = 0; axis < 3; ++axis) {
      lanes(code.thread_index[axis])[lane] = thread[axis];
      lanes(code.block_size[axis])[lane] = block.grid.threads[axis];
      lanes(code.grid_size[axis])[lane] = block.grid.blocks[axis];
    }
  }
}

void Warp::start() {
  for (int axis = 0; axis < 3; ++axis) std::fill_n(lanes(block_.code.block_index[axis]), kLanes, block_.index[axis]);
  std::ranges::fill(local_, kPoison);
  for (auto& copies : copies_) copies.clear();
  alive_ = present_;
  paths_.assign(1, {0, present_});
}

void Warp::run_to_barrier() {
  while (alive_ && follow(next_path())) {
  }
}

Warp::Path Warp::next_path() {
  Path next =
      *std::ranges::min_element(paths_, {}, [](const Path& path) { return std::pair(path.waits, path.position); });
  if (next.waits) {
    fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, block_.code.ops[next.position], std::countr_zero(next.lanes),
          "it waits for lanes of its warp that never reach this instruction");
  }
  std::erase_if(paths_, [&](const Path& path) {
    if (path.position == next.position) next.lanes |= path.lanes;
    return path.position == next.position;
  });
  return next;
}

// Runs a path until another may be due, and puts back what is left of it. Returns false at a barrier.
bool Warp::follow(Path path) {
  const Op* const ops = block_.code.ops.data();
  const Op* meeting = nullptr;
  for (const Path& other : paths_) {
    if (other.position > path.position && (!meeting || ops + other.position < meeting)) meeting = ops + other.position;
  }
  const auto resume = [&](const Op* op, Mask mask, bool waits = false) {
    if (mask) paths_.push_back({static_cast<uint32_t>(op - ops), mask, waits});
  };
  uint8_t* const frame = lanes<uint8_t>(0);
  const Mask alive = alive_;

  for (const Op* op = ops + path.position; op != meeting; ++op) {
    Mask mask = path.lanes;
    if (op->guard) {
      mask &= op->guard_negated ? ~true_lanes(op->guard) : true_lanes(op->guard);
      if (!mask) continue;
    }
    if (op->action == Action::Compute) [[likely]] {
      if (mask == alive && !op->rounding) [[likely]] {
        op->compute(frame + op->out[0], frame + op->in[0], frame + op->in[1], frame + op->in[2], frame + op->in[3]);
      } else {
        compute_carefully(*op, mask);
      }
      continue;
    }
    switch (op->action) {
      case Action::Load:
      case Action::Store: load_or_store(*op, mask); break;
      case Action::CopyAsync: copy_async(*op, mask); break;
      case Action::CommitCopies: for_each_lane(mask, [&](int lane) { ++committed_groups_[lane]; }); break;
      case Action::WaitCopies: wait_copies(*op, mask); break;
      case Action::Trap: fault(CUDA_ERROR_LAUNCH_FAILED, *op, std::countr_zero(mask), "trap");
      case Action::Branch:
        resume(ops + op->offset, mask);
        resume(op + 1, path.lanes & ~mask);
        return true;
      case Action::Exit:
        alive_ &= ~mask;
        for (Path& other : paths_) other.waits = false;  // nothing waits for a lane that has exited
        resume(op + 1, path.lanes & ~mask);
        return true;
      default:
        if (!has_company(*op, mask)) {
          resume(op, path.lanes, true);
          return true;
        }
        if (op->action == Action::Barrier) {
          resume(op + 1, path.lanes);
          return false;
        }
        collective(*op, mask);
    }
  }
  resume(meeting, path.lanes);
  return true;
}

Mask Warp::true_lanes(Reg predicate) {
  const uint32_t* values = lanes(predicate);
  Mask mask = 0;
  for (int lane = 0; lane < kLanes; ++lane) mask |= values[lane] & kLaneBits[lane];
  return mask;
}

// For when some lanes must keep their values, or the rounding is not the default.
void Warp::compute_carefully(const Op& op, Mask mask) {
  alignas(64) uint64_t result[kLanes];
  if (op.rounding) std::fesetround(op.rounding);
  op.compute(result, lanes(op.in[0]), lanes(op.in[1]), lanes(op.in[2]), lanes(op.in[3]));
  if (op.rounding) std::fesetround(FE_TONEAREST);
  if (op.wide) return blend(lanes<uint64_t>(op.out[0]), result, mask);
  blend(lanes(op.out[0]), reinterpret_cast<const uint32_t*>(result), mask);
}

// Whether every lane that the operation waits for is here.
bool Warp::has_company(const Op& op, Mask mask) {
  if (op.action >= Action::Barrier) return mask == alive_;
  Mask awaited = 0;
  for_each_lane(mask, [&](int lane) {
    const Mask members = lanes(op.in[0])[lane];
    if (!(members >> lane & 1)) fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, op, lane, "it is not in its own member mask");
    awaited |= members;
  });
  return !(awaited & alive_ & ~mask);
}

void Warp::fault(CUresult code, const Op& op, int lane, const std::string& what) const {
  fail(code, "kernel {}, block ({}, {}, {}), thread {}, PTX line {}: {}", block_.code.name, block_.index[0],
       block_.index[1], block_.index[2], first_thread_ + lane, op.line, what);
}

}  // namespace gpusim
