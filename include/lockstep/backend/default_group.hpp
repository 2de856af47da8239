#pragma once

#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/backend/process_group.hpp"
#include "lockstep/core/config.hpp"

namespace lockstep::detail {

/// While it lives, and no newer one does, its group is that of the logs and metrics that name none.
/// So a program that gains an `mpi::Group` still writes one log, and reports whole means.
class DefaultGroup {
 public:
  explicit DefaultGroup(ProcessGroup group) : group_(std::move(group)) {
    const std::lock_guard lock(living().mutex);
    living().groups.push_back(&group_);
  }
  DefaultGroup(const DefaultGroup&) = delete;
  DefaultGroup& operator=(const DefaultGroup&) = delete;
  ~DefaultGroup() {
    const std::lock_guard lock(living().mutex);
    std::erase(living().groups, &group_);
  }

  /// Returns `given` if it has a value, and otherwise the default group, if there is one yet.
  static std::optional<ProcessGroup> chosen(const std::optional<ProcessGroup>& given) {
    if (given) return given;
    const std::lock_guard lock(living().mutex);
    if (living().groups.empty()) return std::nullopt;
    return *living().groups.back();
  }

  /// Returns the group to work with now. What was made before any group has none `chosen`, and must
  /// not go on as if its process were alone once there is one.
  static ProcessGroup unless(const std::optional<ProcessGroup>& given) {
    return chosen(given).value_or(ProcessGroup());
  }

 private:
  struct Living {
    std::mutex mutex;
    std::vector<const ProcessGroup*> groups;
  };
  LOCKSTEP_VISIBLE static Living& living() {
    static auto* const all = new Living;
    return *all;
  }

  ProcessGroup group_;
};

}  // namespace lockstep::detail
