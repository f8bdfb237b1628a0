#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/phases.h"
#include "cache/settings.h"
#include "preheat/error.h"
#include "server/options.h"

namespace preheat::cli {

struct Arguments;
using Command = void (*)(const Arguments& arguments, Phases& phases);

// The command line, as it was typed.
struct Arguments {
  Command command = nullptr;  // none after --help or --version
  std::string reference;
  SettingFlags settings;
  bool json = false;

  std::vector<std::string> targets;
  std::vector<std::string> dims;
  std::vector<std::string> shapes;
  std::vector<std::string> bindings;
  std::vector<std::string> kept;
  std::vector<std::string> states;
  std::vector<std::string> custom_ops;
  std::vector<std::string> libraries;
  std::vector<std::string> tuning_files;
  std::optional<int> max_trips;
  std::optional<std::string> precision;
  std::optional<int> streams;
  std::optional<std::string> train;

  std::optional<std::string> mesh;
  std::optional<std::string> sharding;
  std::optional<int> stages;
  std::optional<int> chunks;
  std::optional<int> micro_batches;
  std::optional<std::string> schedule;
  std::vector<std::string> cuts;
  std::optional<std::string> bucket_size;
  std::vector<int> bucket_ends;
  std::optional<std::string> strategy_file;  // to write

  std::optional<std::string> tag;
  std::string dump_folder;
  std::optional<std::string> package;  // to write
  std::vector<std::string> files;      // project files, or lock files
  std::optional<std::string> shard;
  std::optional<std::string> server;
  bool checks = false;
  bool pushes = false;
  bool all = false;
  std::vector<std::string> machines;
  std::string html_file;
  bool as_dot = false;

  ServerOptions serving;
  std::string job_folder;

  std::vector<std::string> input_files;
  std::string inputs_file;
  bool random_inputs = false;
  std::string outputs_file;
  std::string trace_file;
  int threads = 0;
  int device = 0;
  int repeat = 0;
  bool require_hit = false;
  bool no_graph = false;

  std::optional<float> learning_rate;
  std::optional<int> steps;
  std::optional<std::string> state_to_restore;
  std::optional<std::string> state_to_save;
  std::optional<std::string> weights_to_export;
  std::string weights_file;
  std::string tuned_model;  // to write

  std::optional<std::string> tuning_output;
  bool retime = false;

  std::vector<std::string> references;
  std::vector<std::string> model_names;
  std::optional<std::string> model_pattern;
  std::optional<std::string> age;
  std::optional<int> keep_last;
  bool pinned = false;
  bool untagged = false;
  bool history = false;
  bool rollback = false;
  bool deletes = false;
  bool dry_run = false;
  bool repair = false;
  bool reset = false;
};

// Throws ErrorKind::invalid for bad usage.
Arguments parse_command_line(int count, const char* const* words);

void build_command(const Arguments& arguments, Phases& phases);
void run_command(const Arguments& arguments, Phases& phases);
void inspect_command(const Arguments& arguments, Phases& phases);
void check_command(const Arguments& arguments, Phases& phases);
void tune_command(const Arguments& arguments, Phases& phases);
void set_weights_command(const Arguments& arguments, Phases& phases);
void explain_command(const Arguments& arguments, Phases& phases);
void ls_command(const Arguments& arguments, Phases& phases);
void rm_command(const Arguments& arguments, Phases& phases);
void tag_command(const Arguments& arguments, Phases& phases);
void pin_command(const Arguments& arguments, Phases& phases);
void unpin_command(const Arguments& arguments, Phases& phases);
void gc_command(const Arguments& arguments, Phases& phases);
void verify_command(const Arguments& arguments, Phases& phases);
void stats_command(const Arguments& arguments, Phases& phases);
void export_command(const Arguments& arguments, Phases& phases);
void import_command(const Arguments& arguments, Phases& phases);
void push_command(const Arguments& arguments, Phases& phases);
void pull_command(const Arguments& arguments, Phases& phases);
void keygen_command(const Arguments& arguments, Phases& phases);
void serve_command(const Arguments& arguments, Phases& phases);
void doctor_command(const Arguments& arguments, Phases& phases);
void completion_command(const Arguments& arguments, Phases& phases);
void obtain_command(const Arguments& arguments, Phases& phases);
void config_command(const Arguments& arguments, Phases& phases);

// A failure that the command's own result has already described, so no JSON error follows it.
class ReportedError : public Error {
 public:
  using Error::Error;
};

}  // namespace preheat::cli
