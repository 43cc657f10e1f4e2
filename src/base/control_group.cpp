#include "base/control_group.h"

#include <fstream>
#include <string>

namespace tfkiln {

std::vector<std::filesystem::path> control_groups() {
  std::vector<std::filesystem::path> folders{control_group_root};
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::")) continue;
    for (const auto& name : std::filesystem::path(line.substr(3)).relative_path()) {
      folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

}  // namespace tfkiln
