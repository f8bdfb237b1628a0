// Instructions that move data: to and from memory, and between lanes.
#include "ptx/lowering.h"

namespace gpusim::ptx {
namespace {

Space take_space(Lowering& l) {
  if (l.take("global") || l.take("const")) return Space::Global;
  if (l.take("shared") || l.take("shared::cta")) return Space::Shared;
  if (l.take("local")) return Space::Local;
  return l.take("param") ? Space::Parameter : Space::Generic;
}

// These change speed only.
void take_cache_hints(Lowering& l) {
  l.take_one_of({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  l.take_one_of({"L1::no_allocate", "L1::evict_first", "L1::evict_last"});
  l.take_one_of({"L2::64B", "L2::128B", "L2::256B"});
}

void load_or_store(Lowering& l, bool loads) {
  take_cache_hints(l);
  l.take_one_of({"nc", "volatile"});
  const Type type = l.take_type();
  Op op{.action = loads ? Action::Load : Action::Store,
        .bytes = type.bytes,
        .count = static_cast<uint8_t>(1 << (l.take_one_of({"v2", "v4"}) + 1))};
  l.set_address(op, l.operand(loads ? 1 : 0), take_space(l));
  if (op.bytes * op.count > 16 || (!loads && op.space == Space::Parameter)) l.unknown();
  const auto values = l.elements(loads ? 0 : 1, op.count);
  for (int i = 0; i < op.count; ++i) {
    if (loads) op.out[i] = l.temporary(type.is_wide());
    if (!loads) op.in[1 + i] = l.read(values[i], type);
  }
  l.emit(op);
  for (int i = 0; loads && i < op.count; ++i) {
    l.write(values[i], type.kind == Type::Signed ? l.extend(op.out[i], type) : op.out[i], type);
  }
}

void convert_address(Lowering& l) {
  const bool from_generic = l.take("to");
  const Space space = take_space(l);
  if (l.take_type() != kU64 || space == Space::Generic || space == Space::Parameter) l.unknown();
  const uint64_t window = space == Space::Shared ? kSharedWindow : space == Space::Local ? kLocalWindow : 0;
  l.write(l.compute(lanewise<uint64_t, uint64_t>([](uint64_t a, uint64_t b) { return a + b; }),
                    {l.read(1, kU64), l.constant(from_generic ? -window : window, true)}),
          kU64);
}

void copy_async(Lowering& l) {
  if (l.take("commit_group")) return l.emit({.action = Action::CommitCopies});
  if (l.take("wait_group")) {
    return l.emit({.action = Action::WaitCopies, .offset = static_cast<int64_t>(l.immediate(0))});
  }
  if (l.take("wait_all")) {
    l.emit({.action = Action::CommitCopies});
    return l.emit({.action = Action::WaitCopies});
  }
  take_cache_hints(l);
  if (!l.take("global") || take_space(l) != Space::Shared) l.unknown();
  const uint64_t bytes = l.immediate(2);
  if (bytes != 4 && bytes != 8 && bytes != 16) l.unknown();
  Op op{.action = Action::CopyAsync, .bytes = static_cast<uint8_t>(bytes), .count = 1}, source;
  l.set_address(op, l.operand(0), Space::Shared);
  l.set_address(source, l.operand(1), Space::Global);
  op.in[1] = l.compute(lanewise<uint64_t, uint64_t>([](uint64_t a, uint64_t b) { return a + b; }),
                       {source.in[0], l.constant(source.offset, true)});
  if (l.operand_count() == 3) {
    op.in[2] = l.constant(bytes);
  } else if (l.is_predicate(l.operand(3))) {
    op.in[2] = l.compute(lanewise<uint32_t, uint32_t>([](uint32_t ignored, uint32_t n) { return n & ~ignored; }),
                         {l.read(3, kPredicate), l.constant(bytes)});
  } else {
    op.in[2] = l.read(3, kU32);
  }
  l.emit(op);
}

void emit_with_results(Lowering& l, Op op, size_t count) {
  const auto results = l.elements(0, count);
  for (size_t i = 0; i < count; ++i) op.out[i] = l.temporary(false);
  l.emit(op);
  for (size_t i = 0; i < count; ++i) l.write(results[i], op.out[i], kU32);
}

void shuffle(Lowering& l) {
  constexpr Variant kModes[] = {Variant::Up, Variant::Down, Variant::Butterfly, Variant::Index};
  const int mode = l.take_one_of({"up", "down", "bfly", "idx"});
  if (mode < 0 || !l.take("b32")) l.unknown();
  emit_with_results(l,
                    {.action = Action::Shuffle,
                     .in = {l.read(4, kU32), l.read(1, kU32), l.read(2, kU32), l.read(3, kU32)},
                     .variant = kModes[mode]},
                    l.operand(0).kind == Operand::List ? 2 : 1);
}

void vote(Lowering& l) {
  const int mode = l.take_one_of({"ballot", "any", "all"});
  if (mode < 0) l.unknown();
  const Type type = l.take_type();
  const LaneFunction is_zero = lanewise<uint32_t>([](uint32_t a) { return a == 0; });
  const Reg votes = l.read(1, kPredicate), ballot = l.temporary(false);
  // "All" is a ballot of those against, which must be empty.
  l.emit({.action = Action::Ballot,
          .out = {ballot},
          .in = {l.read(2, kU32), mode == 2 ? l.compute(is_zero, {votes}) : votes}});
  Reg result = mode == 0 ? ballot : l.compute(is_zero, {ballot});
  if (mode == 1) result = l.compute(is_zero, {result});
  l.write(result, type);
}

void load_matrix(Lowering& l) {
  const int size = l.take_one_of({"x1", "x2", "x4"});
  if (size < 0 || !l.take("aligned") || !l.take("m8n8") || !l.take("b16")) l.unknown();
  Op op{.action = Action::LoadMatrix,
        .variant = l.take("trans") ? Variant::Transposed : Variant::None,
        .count = static_cast<uint8_t>(1 << size)};
  l.set_address(op, l.operand(1), take_space(l));
  emit_with_results(l, op, op.count);
}

void mma(Lowering& l) {
  const Type d = l.take_type(), a = l.take_type(), b = l.take_type(), c = l.take_type();
  if (d != kF32 || c != kF32 || a != b || (a != kF16 && a != kBF16 && a != kTf32)) l.unknown();
  if (!l.take(a == kTf32 ? "m16n8k8" : "m16n8k16") || !l.take("aligned") || !l.take("row") || !l.take("col")) {
    l.unknown();
  }
  Op op{.action = Action::Mma, .variant = a == kF16 ? Variant::F16 : a == kBF16 ? Variant::BF16 : Variant::Tf32};
  auto input = op.in.begin();
  for (size_t index : {1, 2, 3}) {
    for (const Operand& part : l.elements(index, index == 2 ? 2 : 4)) *input++ = l.read(part, index == 3 ? kF32 : kU32);
  }
  emit_with_results(l, op, 4);
}

void barrier(Lowering& l) {
  if (l.take("warp")) return l.emit({.action = Action::SyncWarp, .in = {l.read(0, kU32)}});
  l.take("cta");
  l.take("aligned");
  if (l.immediate(0) != 0) l.unknown();
  l.emit({.action = Action::Barrier});
}

}  // namespace

bool lower_memory(Lowering& l) {
  const std::string_view op = l.opcode();
  if (op == "ld" || op == "st") {
    load_or_store(l, op == "ld");
  } else if (op == "cvta") {
    convert_address(l);
  } else if (op == "cp" && l.take("async")) {
    copy_async(l);
  } else {
    return false;
  }
  return true;
}

bool lower_collective(Lowering& l) {
  constexpr std::pair<std::string_view, void (*)(Lowering&)> kInstructions[] = {
      {"shfl", shuffle}, {"vote", vote},   {"ldmatrix", load_matrix},
      {"mma", mma},      {"bar", barrier}, {"barrier", barrier}};
  for (const auto& [opcode, lower] : kInstructions) {
    if (l.opcode() != opcode) continue;
    if (!l.take("sync")) l.unknown();
    lower(l);
    return true;
  }
  return false;
}

}  // namespace gpusim::ptx
