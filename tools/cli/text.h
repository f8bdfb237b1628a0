// Pieces of the output that people read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace preheat::cli {

using Row = std::vector<std::string>;

// With the columns lined up, on standard output.
void print_table(const std::vector<Row>& rows, std::string_view indent = "");

// On standard error.
void print_warning(std::string_view message);

// "86.2 MiB"
std::string format_bytes(uint64_t bytes);
// "0.42 ms", "3.1 s"
std::string format_milliseconds(double milliseconds);
// "3 days ago"
std::string format_age(int64_t seconds);
// "1 kernel", "2 kernels"
std::string count_of(int64_t count, std::string_view noun);

std::string join(const std::vector<std::string>& parts, std::string_view separator);
// Names from a model, made printable. Past `most` of them it says how many more there are.
std::string list_names(const std::vector<std::string>& names, size_t most);

// Quoted, if need be, as one word of a shell command.
std::string shell_word(std::string_view text);

}  // namespace preheat::cli
