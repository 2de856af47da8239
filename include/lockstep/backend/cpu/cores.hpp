#pragma once

#include <sched.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>

// How many cores the process can keep busy: those of its affinity mask, within the CPU quota that a
// container or a service manager has set through a control group.
namespace lockstep::detail::cpu {

inline constexpr int no_quota = INT_MAX;

/// Returns the quota of one control group's folder in cores, rounded up.
inline int quota_in(const std::string& folder, bool is_v2) {
  std::string quota;
  std::string period;
  if (is_v2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  const auto number = [](const std::string& text) {
    std::int64_t value = 0;
    std::from_chars(text.data(), text.data() + text.size(), value);
    return value;
  };
  // A group without a quota has "max" or -1 there, or no such file.
  if (number(quota) <= 0 || number(period) <= 0) return no_quota;
  return static_cast<int>(
      std::min<std::int64_t>((number(quota) - 1) / number(period) + 1, no_quota));
}

inline bool lists_cpu(const std::string& controllers) {
  return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

/// Returns the path of this process's control group. The file's lines are `id:controllers:path`,
/// and that of version 2 lists no controller.
inline std::string own_control_group(const std::string& root, bool is_v2) {
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(file, id, ':') &&
                                          std::getline(file, controllers, ':') &&
                                          std::getline(file, path);) {
    if (is_v2 ? controllers.empty() : lists_cpu(controllers)) return path;
  }
  return {};
}

/// Returns the lowest quota of this process's control group and those above it, in cores. `root`
/// goes before every path, so that a test can supply the files.
inline int quota_cores(const std::string& root = {}) {
  int cores = no_quota;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const std::size_t dash = line.find(" - cgroup");
    if (dash == std::string::npos) continue;
    std::string skipped;
    std::string mounted_group;
    std::string mount_point;
    std::string type;
    std::string options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> mounted_group >> mount_point;
    std::istringstream(line.substr(dash)) >> skipped >> type >> skipped >> options;
    const bool is_v2 = type == "cgroup2";
    if (!is_v2 && !lists_cpu(options)) continue;
    // A container may have only its own part of the tree mounted.
    if (mounted_group == "/") mounted_group.clear();
    const std::string group = own_control_group(root, is_v2) + "/";
    if (!group.starts_with(mounted_group + "/") || group.starts_with("/../")) continue;
    const std::string top = root + mount_point;
    for (std::string path = group.substr(mounted_group.size()); !path.empty();) {
      path.erase(path.rfind('/'));
      cores = std::min(cores, quota_in(top + path, is_v2));
    }
  }
  return cores;
}

/// Returns the number of cores that this thread may run on.
inline int allowed_cores() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

/// Returns the allowed cores, or the quota if that is less. The quota is read once.
inline int usable_cores() {
  static const int quota = quota_cores();
  return std::min(allowed_cores(), quota);
}

}  // namespace lockstep::detail::cpu
