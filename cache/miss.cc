#include "cache/miss.h"

#include "serialize/format.h"

namespace preheat {

std::optional<MissReason> reason_of(const Error& error) {
  if (const auto* miss = dynamic_cast<const Miss*>(&error)) return miss->reason();
  if (dynamic_cast<const NewerFormat*>(&error) != nullptr) return MissReason{MissCause::incompatible};
  if (error.kind() == ErrorKind::corrupt) return MissReason{MissCause::corrupt};
  return std::nullopt;
}

}  // namespace preheat
