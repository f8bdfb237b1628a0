#pragma once

#include <string>
#include <string_view>

#include "preheat/dtype.h"

namespace preheat {

// Elements of one float type, which need no alignment, as elements of another. Narrowing rounds to nearest.
std::string convert_floats(std::string_view elements, DType from, DType to);

}  // namespace preheat
