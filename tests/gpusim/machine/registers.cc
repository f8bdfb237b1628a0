#include "machine/code.h"

namespace gpusim {
namespace {

struct Life {
  bool seen = false;
  bool is_short = false;  // set before it is read, and used in one basic block only
  size_t block = 0, last_op = 0;
};

std::vector<Life> find_lives(const std::vector<Op>& ops, size_t registers) {
  std::vector<bool> starts_block(ops.size() + 1);
  for (size_t i = 0; i < ops.size(); ++i) {
    if (ops[i].action == Action::Branch) starts_block[i + 1] = starts_block[ops[i].offset] = true;
  }
  std::vector<Life> lives(registers);
  size_t block = 0;
  for (size_t i = 0; i < ops.size(); ++i) {
    block += starts_block[i];
    const auto use = [&](Reg reg, bool sets) {
      Life& life = lives[reg];
      life = {true, life.seen ? life.is_short && life.block == block : sets, block, i};
    };
    use(ops[i].guard, false);
    for (Reg reg : ops[i].in) use(reg, false);
    for (Reg reg : ops[i].out) use(reg, !ops[i].guard);
  }
  return lives;
}

}  // namespace

void place_registers(Code& code, const std::vector<bool>& is_wide) {
  std::vector<Life> lives = find_lives(code.ops, is_wide.size());
  std::vector<Reg> places(is_wide.size());
  std::array<std::vector<Reg>, 2> vacant;
  code.frame_bytes = kLanes * 8;  // the place of "no register"

  const auto place = [&](Reg& reg) {
    if (reg && !places[reg]) {
      if (auto& pool = vacant[is_wide[reg]]; lives[reg].is_short && !pool.empty()) {
        places[reg] = pool.back();
        pool.pop_back();
      } else {
        places[reg] = code.frame_bytes;
        code.frame_bytes += kLanes * (is_wide[reg] ? 8 : 4);
      }
    }
    reg = places[reg];
  };
  for (size_t i = 0; i < code.ops.size(); ++i) {
    const auto vacate = [&](Reg reg) {
      if (!lives[reg].is_short || lives[reg].last_op != i) return;
      lives[reg].is_short = false;
      vacant[is_wide[reg]].push_back(places[reg]);
    };
    Op& op = code.ops[i];
    const Op numbered = op;
    place(op.guard);
    for (Reg& reg : op.in) place(reg);
    for (Reg& reg : op.out) place(reg);
    vacate(numbered.guard);
    for (Reg reg : numbered.in) vacate(reg);
    for (Reg reg : numbered.out) vacate(reg);
  }
  for (Constant& constant : code.constants) place(constant.reg);
  for (auto* triple : {&code.thread_index, &code.block_size, &code.block_index, &code.grid_size}) {
    for (Reg& reg : *triple) place(reg);
  }
  place(code.lane_index);
}

}  // namespace gpusim
