// The object code of a user's C source, which is linked with every other kernel of its program.
#pragma once

#include <string>
#include <string_view>

namespace preheat {

// Gives each symbol that an ELF object defines, but for `kernel`, a name of its own. A helper that is not static would
// otherwise clash with another kernel's, or be replaced by the C library's function of that name as the code loads.
// Refuses an object that needs a symbol which the loader would not find.
void isolate_symbols(std::string& object, std::string_view kernel);

}  // namespace preheat
