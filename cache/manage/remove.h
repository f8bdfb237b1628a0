#pragma once

#include <set>
#include <string>

#include "manage/sweep.h"

namespace preheat {

struct RemovalOrder {
  // Each takes with it the variants that no other tag and no pin holds.
  std::set<std::string> tags;
  // By digest. A tag that has none left goes too. If one is pinned, nothing is removed.
  std::set<std::string> variants;
  // Every variant of the models with these digests, by whichever compiler.
  std::set<std::string> models;
  // Every variant that `ls` shows under one of these names. Each must have one.
  std::set<std::string> model_names;
  bool dry_run = false;
};

Swept remove_from(const Store& store, const RemovalOrder& order);

}  // namespace preheat
