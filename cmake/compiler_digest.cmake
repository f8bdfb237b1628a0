# Writes OUT, which defines compiler_digest() as a digest of FILES: their paths below ROOT and their contents.
set(listing "")
foreach(file ${FILES})
  file(SHA256 ${file} digest)
  file(RELATIVE_PATH name ${ROOT} ${file})
  string(APPEND listing "${digest} ${name}\n")
endforeach()
string(SHA256 digest "${listing}")
file(WRITE ${OUT} "#include <string_view>

namespace preheat {
std::string_view compiler_digest() { return \"${digest}\"; }
}  // namespace preheat
")
