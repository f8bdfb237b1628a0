// The reverse of reading through an index: each element of the source gets the sum of those that read it.
#pragma once

#include <map>

#include "ir/tensor.h"

namespace preheat::autodiff {

// `index` and `guards` are over the axes of `gradient`, as a view's are over its own.
Tensor transpose_view(Tensor gradient, const Shape& source, const std::vector<Expr>& index,
                      const std::vector<Expr>& guards);

// The same for any index, by a scatter. Along some axes of the source `positions`, which lie inside them, replace it.
Tensor scatter_back(Tensor gradient, const Shape& source, const std::vector<Expr>& index,
                    const std::vector<Expr>& guards, const std::map<int, Tensor>& positions);

}  // namespace preheat::autodiff
