#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "lockstep/distributed/replicated_tensor.hpp"
#include "lockstep/io/seal.hpp"
#include "lockstep/nn/inventory.hpp"
#include "lockstep/replica/process_rendezvous.hpp"

namespace lockstep::detail::io {

/// One save or load, which all processes make together if a wrapper with a group holds any of its
/// tensors. It succeeds on all of them or throws on all.
class CollectiveIo {
 public:
  explicit CollectiveIo(const char* operation) : operation_(operation) {}

  void include(const Inventory& inventory) {
    for (const Inventory::TensorEntry& entry : inventory.tensors) {
      const std::shared_ptr<ReplicatedTensor> copies = (*entry.handle)->copies.lock();
      if (copies == nullptr || copies->mesh().process_group() == nullptr) continue;
      if (process_group_ != nullptr && process_group_ != copies->mesh().process_group()) {
        fail<CheckpointError>("its parts belong to different groups of processes; give each group ",
                              "a file of its own");
      }
      process_group_ = copies->mesh().process_group();
      timeout_ = copies->mirrors->timeout;
      devices_.insert(copies->mesh().devices().begin(), copies->mesh().devices().end());
    }
  }

  /// On the first process only. Its GPUs may have ended a collective on the stale data of one that
  /// was aborted, so it starts only when every process has seen its own GPUs finish.
  /// `gather`, if it is given, runs before `work` and on every process.
  void write(const std::function<void()>& work, const std::function<void()>& gather = {}) const {
    reporting_failure(process_group_, timeout_, [&] {
      for (const Device device : devices_) queue_of(device).synchronize();
    });
    read([&] {
      if (gather) gather();
      if (process_group_ == nullptr || process_group_->rank() == 0) work();
    });
  }

  /// On every process.
  void read(const std::function<void()>& work) const {
    if (process_group_ == nullptr) return work();
    try {
      process_rendezvous(*process_group_, operation_, std::string(), timeout_);
      reporting_failure(process_group_, timeout_, work);
      process_rendezvous(*process_group_, concat("the end of ", operation_), std::string(),
                         timeout_);
    } catch (const GroupError& error) {
      throw CheckpointError(error.what());
    }
  }

  /// Comes between checking a file and the first change, so that one's refusal stops all.
  void accept(const Header& header) const {
    if (process_group_ == nullptr) return;
    const std::vector<std::string> sums = process_rendezvous(
        *process_group_, "a file that it accepts", header_checksum(header), timeout_);
    for (std::size_t process = 1; process < sums.size(); ++process) {
      if (sums[process] == sums.front()) continue;
      fail<GroupError>("processes 0 and ", process, " found different files; keep it on a file ",
                       "system that all machines share");
    }
  }

 private:
  const char* operation_;
  ProcessGroupImpl* process_group_ = nullptr;
  Seconds timeout_{};
  std::set<Device> devices_;  ///< Of the wrappers that have a group.
};

}  // namespace lockstep::detail::io
