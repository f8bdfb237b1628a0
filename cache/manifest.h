#pragma once

#include <span>
#include <string>

#include "cache/blob_source.h"

namespace preheat {

// The variants are of one model. Their order does not matter.
std::string encode_manifest(std::span<const StoredVariant> variants);

// The bytes that have the variant's digest.
std::string encode_variant(const StoredVariant& stored);

}  // namespace preheat
