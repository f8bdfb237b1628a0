// Sizes and ages as people type them. Both throw ErrorKind::invalid, naming `where` the text came from.
#pragma once

#include <cstdint>
#include <string_view>

namespace preheat {

// "500M", "1.5 GiB", "10GB". As in coreutils, G and GiB count in 1024s and GB in 1000s.
uint64_t parse_bytes(std::string_view text, std::string_view where);

// "90s", "30m", "12h", "7d", "2w"
int64_t parse_seconds(std::string_view text, std::string_view where);

}  // namespace preheat
