// The targets that read a package, and a store's small files.
#pragma once

#include "targets.h"

namespace preheat::fuzz {

void read_package(const Bytes& file);
// Often changes the index and seals it again, or its checksum would stop nearly every input.
std::string mutate_package(std::string file, std::string_view donor, Random& random);

// The file's fields 1 to 5 are a variant, an entry, a manifest, a tag and a program. They are filed with true digests
// and checksums, and then read as the commands read them.
void read_entry(const Bytes& file);

}  // namespace preheat::fuzz
