// The flags that spread a model over ranks.
#pragma once

#include <optional>

#include "cli/arguments.h"
#include "store.pb.h"

namespace preheat::cli {

bool has_parallel_options(const Arguments& arguments);
std::optional<pb::Parallelism> parse_parallelism(const Arguments& arguments);

// Before the build, so that a slip costs none.
void require_strategy_file(const Arguments& arguments);
void write_strategy(const std::string& path, const pb::Variant& variant);

}  // namespace preheat::cli
