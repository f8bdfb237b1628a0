#include "serialize/format.h"

#include <climits>

#include "base/error.h"
#include "serialize/validate.h"

namespace preheat {

NewerFormat::NewerFormat(std::string_view what, uint64_t found, uint32_t known)
    : Error(ErrorKind::invalid,
            fmt::format("{} has format version {}, and this Preheat reads up to {}; upgrade Preheat", what, found,
                        known)) {}

std::string encode_program(const pb::Program& program) {
  if (program.format_version() != kFormatVersion) fail_internal("a program to be stored lacks its format version");
  // Only maps make protobuf's output vary, and the schema has none.
  std::string bytes;
  if (!program.SerializeToString(&bytes)) fail(ErrorKind::invalid, "the program is past the format's limit of 2 GiB");
  return bytes;
}

pb::Program decode_program(std::string_view bytes) {
  pb::Program program;
  if (bytes.size() > INT_MAX || !program.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ||
      program.format_version() == 0) {
    fail(ErrorKind::corrupt, "the program is damaged: it cannot be parsed; build the model again");
  }
  if (program.format_version() > kFormatVersion) {
    throw NewerFormat("the program", program.format_version(), kFormatVersion);
  }
  validate_program(program);
  return program;
}

}  // namespace preheat
