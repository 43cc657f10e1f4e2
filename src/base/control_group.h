#pragma once

#include <filesystem>
#include <vector>

namespace tfkiln {

inline constexpr const char* control_group_root = "/sys/fs/cgroup";

/// The folders of the process's control group in the unified hierarchy, and of all the groups above it. The
/// limits of each apply.
std::vector<std::filesystem::path> control_groups();

}  // namespace tfkiln
