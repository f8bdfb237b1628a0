#pragma once

#include <string>

#include "kernel/kernel.h"
#include "kernel/source_writer.h"

namespace preheat {

// A kernel's steps as scalar C, which is CUDA C++ too. Step n is tn, parameter n is pn, loop variable n is in and
// dim n is dn. Besides the prelude, the code needs <math.h>'s functions, widen_f16, narrow_f16, narrow_bf16, and
// multiply and multiplyf, which never fuse with an addition: softmax computes x*s twice and subtracts one from the
// other, and for a masked x a difference in rounding would overflow exp().

std::string_view scalar_prelude();

std::string_view memory_type(DType dtype);
std::string_view register_type(DType dtype);

std::string index_text(const Expr& e, const ExprStyle& style = {.c_syntax = true});
std::string guards_text(std::span<const Expr> guards, const ExprStyle& style = {.c_syntax = true});
std::string constant_text(DType dtype, Scalar value);
// `operand` is the dtype of the last argument.
std::string compute_text(Op op, DType operand, DType result, std::span<const std::string> args);

// The value of a step that is no reduction or store, or the whole assignment of a store.
std::string step_text(const Kernel& kernel, const Step& step, std::span<const std::string> args,
                      const ExprStyle& style = {.c_syntax = true});

// "const f32* __restrict__ p1"
std::string parameter_declaration(const Kernel& kernel, int parameter);
// Declares the variables of nested loops from `position`, a variable that counts their points.
void print_loop_variables(SourceWriter& out, std::span<const Loop> loops, std::string_view position);
// Declares a reduction's total, ahead of its sweep.
void print_total(SourceWriter& out, const Kernel& kernel, int id);
void print_step(SourceWriter& out, const Kernel& kernel, int id);

}  // namespace preheat
