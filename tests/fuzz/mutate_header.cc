// Files that are a length, a header in text, and data.
#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "mutate.h"

namespace preheat::fuzz {
namespace {

constexpr std::string_view kWords[] = {"True", "False", "null", "1e999", "1.5",  "99999999999999999999", "\\u0000",
                                       "[]",   "{}",    "()",   "\xff",  "\x1b", "__metadata__",         "\\ud800"};

bool is_in_word(unsigned char c) { return std::isalnum(c) != 0 || c == '_'; }

// Words, numbers and single marks, without the padding.
std::vector<std::string> tokens_of(std::string_view text) {
  std::vector<std::string> tokens;
  for (const char c : text) {
    if (c == ' ') continue;
    if (tokens.empty() || !is_in_word(c) || !is_in_word(tokens.back().back())) tokens.emplace_back();
    tokens.back() += c;
  }
  return tokens;
}

std::string mutate_text(std::string_view text, std::string_view donor, Random& random) {
  std::vector<std::string> tokens = tokens_of(text);
  const std::vector<std::string> donated = tokens_of(donor);
  if (tokens.empty() || donated.empty()) return std::string(donor);
  const size_t at = random.below(tokens.size());
  const auto number = std::find_if(tokens.begin() + at, tokens.end(), [](const std::string& token) {
    return std::isdigit(static_cast<unsigned char>(token[0])) != 0;
  });
  if (number != tokens.end() && random.one_in(2)) {
    const uint64_t old = std::strtoull(number->c_str(), nullptr, 10);
    const std::string changed = std::to_string(static_cast<int64_t>(awkward_number(old, random)));
    *number = random.one_in(3) ? *number + "," + changed : changed;
  } else if (random.one_in(50)) {
    const std::string token = tokens[at];
    for (uint64_t count = uint64_t{1} << random.below(16); count > 0; --count) tokens[at] += token;
  } else {
    tokens[at] = random.one_in(4) ? "" : random.one_in(3) ? random.pick(kWords) : random.pick(donated);
  }
  std::string result;
  for (const std::string& token : tokens) result += token;
  return result;
}

// Where the header's length lies. The header follows it.
struct LengthField {
  size_t offset;
  size_t bytes;

  size_t end() const { return offset + bytes; }
};

std::string_view header_of(std::string_view file, LengthField field) {
  if (file.size() < field.end()) return {};
  uint64_t length = 0;
  std::memcpy(&length, &file[field.offset], field.bytes);
  return file.substr(field.end(), length);
}

std::string mutate_header(std::string file, LengthField field, std::string_view donor_header, Random& random) {
  const std::string_view header = header_of(file, field);
  if (header.empty()) return file;
  const std::string text = mutate_text(header, donor_header, random);
  const uint64_t length = text.size();
  file.replace(field.end(), header.size(), text);
  std::memcpy(&file[field.offset], &length, field.bytes);
  if (random.one_in(8)) file.resize(field.end() + length);  // fits any shape with a 0
  return file;
}

LengthField npy_length(std::string_view file) { return {8, file.size() > 6 && file[6] == 1 ? 2U : 4U}; }

}  // namespace

std::string mutate_npy(std::string file, std::string_view donor, Random& random) {
  const LengthField field = npy_length(file);
  return mutate_header(std::move(file), field, header_of(donor, npy_length(donor)), random);
}

std::string mutate_safetensors(std::string file, std::string_view donor, Random& random) {
  constexpr LengthField kField = {0, 8};
  return mutate_header(std::move(file), kField, header_of(donor, kField), random);
}

}  // namespace preheat::fuzz
