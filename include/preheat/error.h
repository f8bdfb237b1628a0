#pragma once

#include <stdexcept>
#include <string>

namespace preheat {

// The values are the exit statuses of the `preheat` command.
enum class ErrorKind {
  failed = 1,   // the machine, a tool or Preheat itself failed
  invalid = 2,  // bad usage or input, an unsupported model too
  miss = 3,     // the store has no such program
  corrupt = 4,  // stored data is damaged or untrusted
};

// Every failure is reported by throwing this. The message names the cause and, where it can, the fix.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace preheat
