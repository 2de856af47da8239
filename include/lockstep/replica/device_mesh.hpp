#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/backend/array.hpp"
#include "lockstep/backend/devices.hpp"
#include "lockstep/backend/hang.hpp"
#include "lockstep/backend/timeline.hpp"
#include "lockstep/replica/connection.hpp"
#include "lockstep/replica/worker_pool.hpp"

namespace lockstep::detail {

class GradBucket;

/// Whom a collective takes in.
enum class CommScope : std::uint8_t { world, process };

/// The threads and the communicators of one device list, shared by every wrapper on that list.
/// A replica's rank is its place in the list, and so counts within its process.
class DeviceMesh {
 public:
  DeviceMesh(std::vector<Device> list, std::shared_ptr<ProcessGroupImpl> others)
      : devices_(std::move(list)), process_group_(std::move(others)), world_size_(size()) {
    for (int rank = 0; rank < size(); ++rank) {
      const auto found = std::find(distinct_.begin(), distinct_.end(), device(rank));
      place_.push_back(static_cast<int>(found - distinct_.begin()));
      if (found != distinct_.end()) continue;
      distinct_.push_back(device(rank));
      leaders_.push_back(rank);
    }
  }

  const std::vector<Device>& devices() const { return devices_; }
  int size() const { return static_cast<int>(devices_.size()); }
  Device device(int rank) const { return devices_[rank]; }
  /// The first rank on the same device, which stands for it in collectives.
  int leader_of(int rank) const { return leaders_[place_[rank]]; }

  /// Null unless other processes take part.
  ProcessGroupImpl* process_group() const { return process_group_.get(); }
  bool is_alone() const { return size() == 1 && process_group_ == nullptr; }
  /// The replicas of all processes, and of those before this one.
  int world_size() const { return world_size_; }
  int rank_offset() const { return rank_offset_; }

  /// Every process's numbers, once all have come for `fingerprint`. Precedes each collective.
  std::vector<Numbers> process_rendezvous(const std::string& fingerprint, Numbers own,
                                          Seconds timeout) const {
    if (process_group_ == nullptr) return {std::move(own)};
    return detail::process_rendezvous(*process_group_, fingerprint, own, timeout);
  }

  /// Buckets are made in one order on all processes, which can therefore name them by number.
  std::int64_t enrol(const std::shared_ptr<GradBucket>& bucket) {
    if (process_group_ != nullptr) buckets_.push_back(bucket);
    return std::ssize(buckets_) - 1;
  }
  std::shared_ptr<GradBucket> bucket(std::int64_t number) const {
    return number < std::ssize(buckets_) ? buckets_[number].lock() : nullptr;
  }

  WorkerPool& workers() {
    const std::lock_guard lock(workers_mutex_);
    if (worker_pools_.empty() || worker_pools_.back().is_lost_to_fork())
      worker_pools_.emplace_back(size());
    return worker_pools_.back();
  }

  /// Starts the communicator, so that a broken link shows at once.
  /// Returns the new wrapper's number among its group's, which is the same on every process.
  std::int64_t connect(Seconds timeout) {
    const std::int64_t wrapper = process_group_ != nullptr ? introduce(timeout) : 0;
    reporting_failure(process_group(), timeout, [&] {
      const std::lock_guard lock(issue_mutex());
      communicator(CommScope::world, timeout);
    });
    return wrapper;
  }

  /// Sums one dense buffer for each rank, in place.
  void all_reduce(std::span<const Array> buffers, Overlap overlap, Seconds timeout,
                  CommScope scope = CommScope::world) {
    if (buffers.front().numel() == 0) return;
    const std::lock_guard lock(issue_mutex());
    for (int rank = 0; rank < size(); ++rank) {
      const Array& sum = buffers[leader_of(rank)];
      if (leader_of(rank) != rank) map_into<math::Add>(sum, sum, buffers[rank]);
    }
    if (Communicator* link = communicator(scope, timeout)) {
      const bool repeats_devices = distinct_.size() < devices_.size();
      const Span span("all_reduce", distinct_, communication_row, extent_bytes(buffers.front()));
      link->all_reduce(of_leaders(buffers), repeats_devices ? Overlap::no : overlap, timeout);
    }
    copy_from_leaders(buffers);
  }

  /// Across processes, the first one's `root` is the source.
  void broadcast(std::span<const Array> buffers, int root, Seconds timeout, CommScope scope) {
    if (buffers.front().numel() == 0) return;
    const std::lock_guard lock(issue_mutex());
    const int source = process_group_ != nullptr && scope == CommScope::world ? 0 : leader_of(root);
    if (source != root) copy_array(buffers[source], buffers[root]);
    if (Communicator* link = communicator(scope, timeout)) {
      const Span span("broadcast", distinct_, communication_row, extent_bytes(buffers.front()));
      link->broadcast(of_leaders(buffers), place_[source], timeout);
    }
    copy_from_leaders(buffers);
  }

  /// Has a replica's thread do a share of the overlapping collectives of CPU devices.
  void assist(int rank) {
    if (device(0).is_cuda()) return;
    std::unique_lock lock(issue_mutex());
    Communicator* link = within_process_.get();  // On the CPU it is never replaced.
    lock.unlock();
    if (link == nullptr) return;
    const Span span("share of all_reduce", device(rank), rank);
    link->assist();
  }

  /// Orders later work on the devices after the collectives that overlap it.
  void wait() {
    const std::lock_guard lock(issue_mutex());
    Communicator* link = (process_group_ != nullptr ? across_processes_ : within_process_).get();
    if (link != nullptr) link->wait();
  }

  /// As `Queue::throw_if_aborted`, for any of the devices.
  void throw_if_aborted(AbortNumber since) const {
    if (latest_abort() == 0) return;
    for (const Device place : distinct_) queue_of(place).throw_if_aborted(since);
  }

  /// Numbers the backward passes of a group, which its processes make together.
  std::int64_t count_pass() { return ++passes_; }

 private:
  /// Teams can share GPUs, where collectives in different orders would deadlock.
  LOCKSTEP_VISIBLE static HangAwareMutex& gpu_issue_mutex() {
    static auto* const mutex = new HangAwareMutex;
    return *mutex;
  }
  HangAwareMutex& issue_mutex() {
    return device(0).is_cuda() ? gpu_issue_mutex() : cpu_issue_mutex_;
  }

  /// Counts the replicas. A list that is new to one process must be new to all, since they keep
  /// their buckets and communicators in step.
  std::int64_t introduce(Seconds timeout) {
    const std::string fingerprint =
        concat("a wrapper on ", first_wrapper_ == 0 ? "a new list" : "the list", " of ",
               device(0).is_cuda() ? "GPUs" : "CPU devices",
               first_wrapper_ == 0 ? "" : concat(" of wrapper ", first_wrapper_));
    const std::vector<Numbers> sizes = process_rendezvous(fingerprint, {size()}, timeout);
    const std::int64_t wrapper = process_group_->count_wrapper();
    if (first_wrapper_ == 0) first_wrapper_ = wrapper;
    world_size_ = 0;
    for (int process = 0; process < process_group_->size(); ++process) {
      if (process == process_group_->rank()) rank_offset_ = world_size_;
      world_size_ += static_cast<int>(sizes[process].front());
    }
    return wrapper;
  }

  /// Null where there is nobody to talk to.
  Communicator* communicator(CommScope scope, Seconds timeout) {
    if (process_group_ != nullptr && scope == CommScope::world) {
      // One process cannot replace a broken one alone.
      if (across_processes_ == nullptr) {
        across_processes_ = connect_processes(*process_group_, distinct_, timeout);
      }
      return across_processes_.get();
    }
    if (distinct_.size() == 1) return nullptr;
    if (within_process_ == nullptr || within_process_->is_broken()) {
      within_process_ =
          backend_of(device(0)).connect(distinct_, std::max(timeout, least_start_timeout));
    }
    return within_process_.get();
  }

  std::vector<View> of_leaders(std::span<const Array> buffers) const {
    std::vector<View> views;
    views.reserve(leaders_.size());
    for (const int rank : leaders_) views.push_back(buffers[rank]);
    return views;
  }

  void copy_from_leaders(std::span<const Array> buffers) const {
    for (int rank = 0; rank < size(); ++rank) {
      if (leader_of(rank) != rank) copy_array(buffers[rank], buffers[leader_of(rank)]);
    }
  }

  std::vector<Device> devices_;
  std::shared_ptr<ProcessGroupImpl> process_group_;
  int world_size_;
  int rank_offset_ = 0;
  std::int64_t first_wrapper_ = 0;
  std::int64_t passes_ = 0;
  std::vector<Device> distinct_;
  std::vector<int> leaders_;  ///< For each distinct device.
  std::vector<int> place_;    ///< For each rank, the index of its distinct device.
  std::mutex workers_mutex_;
  std::deque<WorkerPool> worker_pools_;
  HangAwareMutex cpu_issue_mutex_;
  std::unique_ptr<Communicator> within_process_;
  std::unique_ptr<Communicator> across_processes_;
  std::vector<std::weak_ptr<GradBucket>> buckets_;
};

/// Teams are never destroyed, so no vendor call is made while the program ends.
LOCKSTEP_VISIBLE inline DeviceMesh& mesh_for(
    const std::vector<Device>& devices,
    const std::shared_ptr<ProcessGroupImpl>& process_group = nullptr) {
  struct Meshes {
    std::mutex mutex;
    std::deque<DeviceMesh> all;
  };
  static auto* const meshes = new Meshes;
  const std::lock_guard lock(meshes->mutex);
  for (DeviceMesh& mesh : meshes->all) {
    if (mesh.devices() == devices && mesh.process_group() == process_group.get()) return mesh;
  }
  return meshes->all.emplace_back(devices, process_group);
}

}  // namespace lockstep::detail
