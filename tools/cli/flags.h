// The flags of each command, and the members of Arguments that they fill.
#pragma once

#include "cli/arguments.h"

namespace CLI {
class App;
}

namespace preheat::cli {

// Whether a command has any use for a remote.
enum class Reach { local, remote };

// --json and the settings.
void add_common_flags(CLI::App& app, Arguments& arguments, Reach reach);

// REF, with the OPTIONS that ask for a program, or with those that pick among its variants.
void add_reference_and_options(CLI::App& app, Arguments& arguments);
void add_reference_and_picks(CLI::App& app, Arguments& arguments);

void add_build_flags(CLI::App& app, Arguments& arguments);
void add_check_flags(CLI::App& app, Arguments& arguments);
void add_completion_flags(CLI::App& app, Arguments& arguments);
void add_export_flags(CLI::App& app, Arguments& arguments);
void add_gc_flags(CLI::App& app, Arguments& arguments);
void add_import_flags(CLI::App& app, Arguments& arguments);
void add_inspect_flags(CLI::App& app, Arguments& arguments);
void add_keygen_flags(CLI::App& app, Arguments& arguments);
void add_ls_flags(CLI::App& app, Arguments& arguments);
void add_obtain_flags(CLI::App& app, Arguments& arguments);
void add_pull_flags(CLI::App& app, Arguments& arguments);
void add_push_flags(CLI::App& app, Arguments& arguments);
void add_rm_flags(CLI::App& app, Arguments& arguments);
void add_run_flags(CLI::App& app, Arguments& arguments);
void add_serve_flags(CLI::App& app, Arguments& arguments);
void add_set_weights_flags(CLI::App& app, Arguments& arguments);
void add_stats_flags(CLI::App& app, Arguments& arguments);
void add_tag_flags(CLI::App& app, Arguments& arguments);
void add_tune_flags(CLI::App& app, Arguments& arguments);
void add_unpin_flags(CLI::App& app, Arguments& arguments);
void add_verify_flags(CLI::App& app, Arguments& arguments);

}  // namespace preheat::cli
