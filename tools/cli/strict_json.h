#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace preheat::cli {

// For the files that options name. Comments and a byte order mark are allowed; a repeated name and deep nesting are
// not. Its messages call the file "it".
nlohmann::json parse_strict_json(std::string_view text);

// The file that a flag names, with its fields sorted, so that neither their order nor its spacing is in a key.
std::string read_canonical_json(std::string_view flag, const std::string& path);

// A field that must be there, and be a string that is not empty.
std::string text_of(const nlohmann::json& object, const char* field);

void require_only(const nlohmann::json& object, const std::vector<std::string_view>& fields);

}  // namespace preheat::cli
