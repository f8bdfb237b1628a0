// Each operation that changes a store, and what must hold wherever it is cut short.
#pragma once

#include <ostream>

#include "machine.h"

namespace preheat {

// What a user can see: "tag live" is "0 cpu, 0 gpu", "model 1 cpu" is "hits", "pin 2 cpu" is "pinned", and so on.
// What is absent or cannot be loaded is left out.
using View = std::map<std::string, std::string>;
View view_of(Machine& machine);

struct Operation {
  std::string name;
  std::function<void(Machine&)> prepare;
  std::function<void(Machine&)> run;
  View changes;  // an empty value for what it removes
  bool is_repeatable = true;
  bool is_durable_when_repeated = true;  // even if the first try was killed with only a sync left to do
  bool removes = false;
};

const std::vector<Operation>& all_operations();
inline std::ostream& operator<<(std::ostream& stream, const Operation& operation) { return stream << operation.name; }

// A machine that is ready for the operation, and the checks of where that leaves a copy of it. Each check throws
// std::logic_error with what is wrong.
class Trial {
 public:
  explicit Trial(const Operation& operation);

  const Machine& start() const { return start_; }

  // No new damage, and each thing is as it was or as it is to be.
  void check_sound(const Machine& machine);
  void check_done(const Machine& machine);
  // Sound, and running the operation again completes it and leaves no temporary file.
  void check_recovers(const Machine& machine);
  void run_again(Machine& machine) const;

 private:
  // Many faults leave the same disk.
  bool is_new(std::string_view check, const Machine& machine);

  const Operation& operation_;
  Machine start_;
  View before_;
  View after_;
  std::set<std::string> damage_before_;
  std::set<std::string> checked_;
};

}  // namespace preheat
