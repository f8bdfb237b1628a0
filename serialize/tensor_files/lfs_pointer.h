#pragma once

#include <string_view>

#include "base/error.h"

namespace preheat {

inline void refuse_lfs_tensor_file(std::string_view file, std::string_view path) {
  if (!file.starts_with("version https://git-lfs")) return;
  fail(ErrorKind::invalid, "{} is a Git LFS pointer; fetch the file with `git lfs pull`", quote(path));
}

}  // namespace preheat
