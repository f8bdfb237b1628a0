#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/phases.h"
#include "cache/lookup.h"

namespace preheat::cli {

struct Arguments;
using Command = void (*)(const Arguments& arguments, Phases& phases);

// The command line, as it was typed.
struct Arguments {
  Command command = nullptr;  // none after --help or --version
  std::string reference;
  std::string cache;
  bool json = false;

  std::vector<std::string> targets;
  std::vector<std::string> dims;
  std::vector<std::string> shapes;
  std::vector<std::string> bindings;
  std::optional<std::string> precision;
  std::optional<int> streams;
  Verify verify = Verify::changed;

  std::optional<std::string> tag;
  std::string dump_folder;

  std::vector<std::string> input_files;
  std::string inputs_file;
  bool random_inputs = false;
  std::string outputs_file;
  int threads = 0;
  int device = 0;
  int repeat = 0;
  bool require_hit = false;
  bool no_graph = false;
};

// Throws ErrorKind::invalid for bad usage.
Arguments parse_command_line(int count, const char* const* words);

void build_command(const Arguments& arguments, Phases& phases);
void run_command(const Arguments& arguments, Phases& phases);
void inspect_command(const Arguments& arguments, Phases& phases);
void ls_command(const Arguments& arguments, Phases& phases);

}  // namespace preheat::cli
