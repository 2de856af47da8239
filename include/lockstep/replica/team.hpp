#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/backend/array.hpp"
#include "lockstep/backend/devices.hpp"
#include "lockstep/replica/crew.hpp"

namespace lockstep::detail {

/// The threads and the communicator of one device list, shared by every wrapper on that list.
/// A replica's rank is its place in the list.
class Team {
 public:
  explicit Team(std::vector<Device> list) : devices_(std::move(list)) {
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

  Crew& crew() {
    const std::lock_guard lock(crew_mutex_);
    if (crews_.empty() || crews_.back().is_lost_to_fork()) crews_.emplace_back(size());
    return crews_.back();
  }

  /// Starts the communicator, so that a broken link shows at once.
  void connect(Seconds timeout) {
    const std::lock_guard lock(issue_mutex());
    communicator(timeout);
  }

  /// Sums one dense buffer for each rank, in place.
  void all_reduce(std::span<const Array> buffers, Overlap overlap, Seconds timeout) {
    if (buffers.front().numel() == 0) return;
    const std::lock_guard lock(issue_mutex());
    for (int rank = 0; rank < size(); ++rank) {
      const Array& sum = buffers[leader_of(rank)];
      if (leader_of(rank) != rank) map_into<math::Add>(sum, sum, buffers[rank]);
    }
    if (Communicator* link = communicator(timeout)) {
      const bool repeats_devices = distinct_.size() < devices_.size();
      link->all_reduce(of_leaders(buffers), repeats_devices ? Overlap::no : overlap, timeout);
    }
    copy_from_leaders(buffers);
  }

  void broadcast(std::span<const Array> buffers, int root, Seconds timeout) {
    if (buffers.front().numel() == 0) return;
    const std::lock_guard lock(issue_mutex());
    if (leader_of(root) != root) copy_array(buffers[leader_of(root)], buffers[root]);
    if (Communicator* link = communicator(timeout)) {
      link->broadcast(of_leaders(buffers), place_[root], timeout);
    }
    copy_from_leaders(buffers);
  }

  /// Orders later work on the devices after the collectives that overlap it.
  void join() {
    const std::lock_guard lock(issue_mutex());
    if (communicator_ != nullptr && !communicator_->is_broken()) communicator_->join();
  }

 private:
  /// Teams can share GPUs, where collectives in different orders would deadlock.
  LOCKSTEP_VISIBLE static std::mutex& gpu_issue_mutex() {
    static auto* const mutex = new std::mutex;
    return *mutex;
  }
  std::mutex& issue_mutex() { return device(0).is_cuda() ? gpu_issue_mutex() : cpu_issue_mutex_; }

  /// Null where there is nobody to talk to.
  Communicator* communicator(Seconds timeout) {
    if (distinct_.size() == 1) return nullptr;
    if (communicator_ == nullptr || communicator_->is_broken()) {
      communicator_ = backend_of(device(0)).connect(distinct_, timeout);
    }
    return communicator_.get();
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
  std::vector<Device> distinct_;
  std::vector<int> leaders_;  ///< For each distinct device.
  std::vector<int> place_;    ///< For each rank, the index of its distinct device.
  std::mutex crew_mutex_;
  std::deque<Crew> crews_;
  std::mutex cpu_issue_mutex_;
  std::unique_ptr<Communicator> communicator_;
};

/// Teams are never destroyed, so no vendor call is made while the program ends.
LOCKSTEP_VISIBLE inline Team& team_for(const std::vector<Device>& devices) {
  struct Teams {
    std::mutex mutex;
    std::deque<Team> all;
  };
  static auto* const teams = new Teams;
  const std::lock_guard lock(teams->mutex);
  for (Team& team : teams->all) {
    if (team.devices() == devices) return team;
  }
  return teams->all.emplace_back(devices);
}

}  // namespace lockstep::detail
