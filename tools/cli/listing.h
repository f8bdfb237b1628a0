// Variants as `ls`, `rm`, `gc` and `verify` show them.
#pragma once

#include <vector>

#include "cli/json.h"
#include "manage/sweep.h"

namespace preheat::cli {

Json listing_json(const ListedVariant& listed);
void print_listing(const std::vector<ListedVariant>& variants, bool with_store);

// Adds `removed`, `removed_tags`, `emptied_index`, `freed_bytes` and `remaining_bytes`.
void add_swept(Json& json, const Swept& swept);
void print_swept(const Swept& swept, bool dry_run);

}  // namespace preheat::cli
