#pragma once

#include <map>
#include <string>
#include <vector>

namespace preheat {

// Each value as text, and a list as several.
using ConfigValues = std::map<std::string, std::vector<std::string>>;

// One JSON object, which may have comments, whose fields are among `names`. Throws ErrorKind::invalid.
ConfigValues parse_config_file(std::string_view text, const std::string& path, const std::vector<std::string>& names);

}  // namespace preheat
