// Temporary files that outlive a killed process. Their owner holds a lock, so a later process can tell and remove them.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/file.h"

namespace preheat {

struct ClaimedFile {
  std::string path;
  std::unique_ptr<File> file;  // locked while it lives
};

constexpr size_t kClaimDigits = 16;

// Has `create` make a file whose path is `prefix`, that many random hex digits and `suffix`.
ClaimedFile claim_file(FileSystem& files, const std::string& prefix, std::string_view suffix,
                       const std::function<std::unique_ptr<File>(const std::string&)>& create);

// Removes `path` unless the process that claimed `claimed_path` may still live. Returns whether it is gone.
bool remove_if_abandoned(FileSystem& files, const std::string& path, const std::string& claimed_path, bool on_network);

}  // namespace preheat
