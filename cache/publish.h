#pragma once

#include <span>
#include <string>

#include "cache/store.h"
#include "cache/transaction.h"

namespace preheat {

// Adds the program to the transaction that holds its code and packs, commits them, and only then files the entry for
// the variant's key. `variant` comes with its request, toolchain and inputs.
StoredVariant publish_variant(const Store& store, Transaction& transaction, const pb::Program& program,
                              pb::Variant variant, pb::Entry entry);

// The rest write only what the store lacks, so a build that hits needs no writable store.

void publish_external_files(const Store& store, const std::string& onnx_digest, std::span<const std::string> locations);

// Returns the manifest's digest. The variants are of one model.
std::string publish_manifest(const Store& store, std::span<const StoredVariant> variants);

// The manifest that the tag pointed to stays in its history.
void set_tag(const Store& store, const std::string& name, const std::string& manifest);

}  // namespace preheat
