#pragma once

#include "kernel/kernel.h"
#include "kernel/source_writer.h"

namespace preheat {

// The statements that compute one line, for both targets. With more than one thread they are a CUDA block, and
// `member` is each one's number.
//
// The algorithms are in lines/, and are written in terms of these macros, whose arguments are plain names:
//   THREADS, MEMBER, LENGTH, COUNT   as above, and as in Line
//   VALUE                            the type in which an element of the first operand is held
//   SOURCE(i), OPERAND_1(i), ..., RESULT(i), SET_RESULT(i, value)
//   COMBINE(a, b), IDENTITY          or, for sort, DESCENDING
void print_line(SourceWriter& out, const Kernel& kernel, int threads);

}  // namespace preheat
