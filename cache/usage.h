// The store's `usage` file. It spares the size limit a scan on each write, and its bytes change with every commit,
// which tells a collection that it has company.
#pragma once

#include <optional>
#include <string>

#include "cache/store.h"

namespace preheat {

struct Usage {
  std::optional<uint64_t> bytes;  // outside the index; never too low, but for a power loss
  uint64_t kept_bytes = 0;        // what tags and pins held at the last collection, or 0 if one has gone since
};

Usage read_usage(const Store& store);
void write_usage(const Store& store, const Usage& usage);

// The file as it is.
std::string read_usage_mark(const Store& store);

}  // namespace preheat
