#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>

#include "cache/transaction.h"

namespace preheat {

// Adds the program to the transaction that holds its code and packs, commits them, and only then files the variant and
// the entry for its key. `variant` comes with its request, toolchain, inputs, outline and external files. The result is
// held open.
StoredVariant publish_variant(Transaction& transaction, const pb::Program& program, pb::Variant variant,
                              pb::Entry entry);
// The same, with a program for each rank.
StoredVariant publish_variant(Transaction& transaction, std::span<const pb::Program> ranks, pb::Variant variant,
                              pb::Entry entry);

struct SetOptions {
  std::string tag;
  bool pin = false;
  // Whether to copy variants that lie elsewhere. A tag or a pin implies it, so that a store needs no other.
  bool copy = false;
  std::function<void()> while_working;  // may throw to give up
  // An encoded manifest to file in place of a new one. It lists the variants, and maybe others, which stay absent.
  std::string manifest;
  // By digest. They join the store's, with those that the copied variants have, before any entry or tag appears.
  std::map<std::string, pb::Signatures> signatures;
  // By variant: the model's name and the build's time for a copy. An entry that the store has for the key stays.
  std::map<std::string, pb::Entry> entries;
};

// Files the manifest of these variants of one model, and returns its digest. Those that were collected meanwhile are
// put back, so they should be held open. It writes only what the store lacks: a build that hits needs no writable one.
std::string publish_set(const Store& store, std::span<const StoredVariant> variants, const SetOptions& options = {});

// What `entries` has for the variant, else the entry that it has where it lies.
pb::Entry entry_for_copy(const StoredVariant& stored, const std::map<std::string, pb::Entry>& entries = {});

// Adds the entry, and the record of the model's external files, where they are missing or damaged. The transaction is
// locked, and its store has the variant.
void add_missing_records(Transaction& transaction, const StoredVariant& stored,
                         const std::map<std::string, pb::Entry>& entries = {});

}  // namespace preheat
