#pragma once

#include <optional>
#include <string>

namespace preheat {

// How many threads this process can keep busy, given its affinity and its cgroups' CPU quotas. At least 1.
int usable_cpus();

// The tightest quota, in CPUs, of this process's cgroups and their ancestors. `root` holds proc/ and sys/.
std::optional<double> cgroup_cpu_quota(const std::string& root = "");

}  // namespace preheat
