#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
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
#include "lockstep/replica/shard_layout.hpp"
#include "lockstep/replica/worker_pool.hpp"

// This folder runs code on several devices, and knows nothing of graphs or modules.
//
// A `DeviceMesh` owns a `WorkerPool` and the communicators of a device list. A `ParallelApply` runs
// a function on those threads, and each of them finds its `Replica` through `context()`. Before a
// collective, the replicas wait for each other at a rendezvous and compare fingerprints. The last
// to arrive does the same with the other processes (`process_rendezvous`), and then calls the mesh.
namespace lockstep::detail {

/// Memory that the device of communicator rank `root` has, and that all replicas are to get.
struct MeshPiece {
  int root;
  std::vector<Array> buffers;  ///< A flat array, not empty, for each local rank.
};

/// The worker pool and the communicators of one device list, shared by every wrapper on that list.
///
/// A local rank is a place in the list. A communicator needs distinct devices, so where a device is
/// listed twice, its first rank is the leader: the others' buffers are combined with the leader's
/// on the device, and only leaders communicate.
///
/// One thread issues a collective for all local ranks, under `issue_mutex`. The collective is
/// ordered after the work that is already queued on each device.
class DeviceMesh {
 public:
  DeviceMesh(std::vector<Device> list, std::shared_ptr<ProcessGroupImpl> others)
      : devices_(std::move(list)), process_group_(std::move(others)) {
    for (int rank = 0; rank < size(); ++rank) {
      const auto found = std::find(distinct_.begin(), distinct_.end(), device(rank));
      place_.push_back(static_cast<int>(found - distinct_.begin()));
      if (found != distinct_.end()) continue;
      distinct_.push_back(device(rank));
      leaders_.push_back(rank);
    }
    communicator_ranks_.assign(place_.begin(), place_.end());
  }

  const std::vector<Device>& devices() const { return devices_; }
  int size() const { return static_cast<int>(devices_.size()); }
  Device device(int rank) const { return devices_[rank]; }
  /// Returns the first rank on the same device, which acts for that device in collectives.
  int leader_of(int rank) const { return leaders_[place_[rank]]; }

  /// Returns null unless other processes take part.
  ProcessGroupImpl* process_group() const { return process_group_.get(); }
  bool is_alone() const { return size() == 1 && process_group_ == nullptr; }
  /// The number of replicas in all processes.
  int world_size() const { return static_cast<int>(communicator_ranks_.size()); }
  /// The global rank of this process's first replica.
  int rank_offset() const { return rank_offset_; }

  /// The number of distinct devices in all processes, and the place of a local rank's among them.
  std::int64_t communicator_size() const { return std::ranges::max(communicator_ranks_) + 1; }
  std::int64_t communicator_rank(int rank) const {
    return communicator_ranks_[rank_offset_ + rank];
  }

  /// Returns the pool. A forked child gets a new one, since it has none of the parent's threads.
  WorkerPool& workers() {
    const std::lock_guard lock(workers_mutex_);
    if (worker_pools_.empty() || worker_pools_.back().is_lost_to_fork())
      worker_pools_.emplace_back(size());
    return worker_pools_.back();
  }

  /// Starts the communicator for a new wrapper, so that a broken link shows at once. Returns the
  /// wrapper's number within its process group, which is the same on every process.
  std::int64_t connect(Seconds timeout) {
    const std::int64_t wrapper = process_group_ != nullptr ? exchange_ranks(timeout) : 0;
    reporting_failure(process_group(), timeout, [&] {
      const std::lock_guard lock(issue_mutex());
      communicator(CommScope::world, timeout);
    });
    return wrapper;
  }

  /// Sums one dense buffer for each rank, in place. With `Overlap::yes` the devices' queues run on,
  /// and the buffers must not be touched until `wait`.
  void all_reduce(std::span<const Array> buffers, Overlap overlap, Seconds timeout,
                  CommScope scope = CommScope::world) {
    if (buffers.front().numel() == 0) return;
    const std::lock_guard lock(issue_mutex());
    add_to_leaders(buffers);
    if (Communicator* link = communicator(scope, timeout)) {
      const bool repeats_devices = distinct_.size() < devices_.size();
      const Span span("all_reduce", distinct_, communication_row, extent_bytes(buffers.front()));
      link->all_reduce(of_leaders(buffers), repeats_devices ? Overlap::no : overlap, timeout);
    }
    copy_from_leaders(buffers);
  }

  /// Sums one float for each rank, each a small integer, so that a sum of 0 can be trusted.
  ///
  /// An aborted NCCL kernel skips its data, but still tells the other ranks that it has made
  /// progress. So another process may end its collectives with stale values and no error. To detect
  /// that, every replica adds a number that changes with each call, and subtracts the expected
  /// total afterwards.
  void all_reduce_flags(std::span<const Array> flags, Seconds timeout) {
    if (process_group_ == nullptr) return all_reduce(flags, Overlap::no, timeout);
    const std::int64_t call =
        process_rendezvous(process_group(), {RendezvousKind::skip_flags}, timeout, ++flag_sums_)
            .front();
    const std::int64_t token = 1 + call % 509;  // A float holds the sum of 32,768 of these exactly.
    for (const Array& flag : flags) map_into<math::Add>(flag, flag, Scalar(token));
    all_reduce(flags, Overlap::no, timeout);
    for (const Array& flag : flags) map_into<math::Sub>(flag, flag, Scalar(token * world_size()));
  }

  /// Joins the shards of all replicas along the first dimension, into each rank's row-major entry
  /// of `wholes`. `rows` has each shard's length by global rank. An empty shard may be undefined.
  void all_gather(std::span<const Array> wholes, std::span<const Array> shards,
                  std::span<const std::int64_t> rows, Seconds timeout) {
    if (wholes.front().numel() == 0) return;
    const ShardLayout layout(rows, communicator_ranks_);
    std::vector<Array> padded(size());
    for (const int rank : leaders_) padded[rank] = layout.padded_like(wholes[rank]);
    confirm_allocations(timeout);
    const std::lock_guard lock(issue_mutex());
    for (int rank = 0; rank < size(); ++rank) {
      if (!shards[rank].defined()) continue;
      copy_array(layout.shard(padded[leader_of(rank)], rank_offset_ + rank), shards[rank]);
    }
    if (Communicator* link = communicator(CommScope::world, timeout)) {
      const Span span("all_gather", distinct_, communication_row, extent_bytes(padded.front()));
      link->all_gather(of_leaders(padded), own_blocks(layout, padded), timeout);
    }
    for (const int rank : leaders_) layout.unpad(wholes[rank], padded[rank]);
    copy_from_leaders(wholes);
  }

  /// Sums the `wholes` of all replicas in the type of `shards`, and leaves each rank's rows of the
  /// sum in its entry there. `rows` is as for `all_gather`. An undefined whole stands for zeros.
  void reduce_scatter(std::span<const Array> shards, std::span<const Array> wholes,
                      std::span<const std::int64_t> rows, Seconds timeout) {
    const ShardLayout layout(rows, communicator_ranks_);
    std::vector<Array> padded(size());
    for (int rank = 0; rank < size(); ++rank) padded[rank] = layout.pad(wholes[rank], shards[rank]);
    if (padded.front().numel() == 0) return;
    add_to_leaders(padded);
    confirm_allocations(timeout);
    const std::lock_guard lock(issue_mutex());
    if (Communicator* link = communicator(CommScope::world, timeout)) {
      const Span span("reduce_scatter", distinct_, communication_row, extent_bytes(padded.front()));
      link->reduce_scatter(own_blocks(layout, padded), of_leaders(padded), timeout);
    }
    for (int rank = 0; rank < size(); ++rank) {
      copy_array(shards[rank], layout.shard(padded[leader_of(rank)], rank_offset_ + rank));
    }
  }

  /// Sums one flat buffer for each rank, which is `communicator_size` equal blocks. Each leader
  /// gets the sums of its device's block, and all other elements lose their meaning. `overlap` is
  /// as for `all_reduce`.
  void reduce_scatter_in_place(std::span<const Array> buffers, Overlap overlap, Seconds timeout) {
    if (buffers.front().numel() == 0) return;
    const std::lock_guard lock(issue_mutex());
    add_to_leaders(buffers);
    if (Communicator* link = communicator(CommScope::world, timeout)) {
      const Span span("reduce_scatter", distinct_, communication_row,
                      extent_bytes(buffers.front()));
      link->reduce_scatter_in_place(equal_blocks(buffers), of_leaders(buffers), overlap, timeout);
    }
  }

  /// Copies each leader's block of such buffers to all ranks.
  void all_gather_in_place(std::span<const Array> buffers, Seconds timeout) {
    if (buffers.front().numel() == 0) return;
    const std::lock_guard lock(issue_mutex());
    if (Communicator* link = communicator(CommScope::world, timeout)) {
      const Span span("all_gather", distinct_, communication_row, extent_bytes(buffers.front()));
      link->all_gather(of_leaders(buffers), equal_blocks(buffers), timeout);
    }
    copy_from_leaders(buffers);
  }

  /// Copies each piece from the leader on its root to all ranks.
  void all_gather_pieces(std::span<const MeshPiece> pieces, Seconds timeout) {
    if (pieces.empty()) return;
    const std::lock_guard lock(issue_mutex());
    if (Communicator* link = communicator(CommScope::world, timeout)) {
      std::vector<Piece> views;
      std::size_t bytes = 0;
      for (const MeshPiece& piece : pieces) {
        views.push_back({piece.root, of_leaders(piece.buffers)});
        bytes += extent_bytes(piece.buffers.front());
      }
      const Span span("all_gather", distinct_, communication_row, bytes);
      link->all_gather_pieces(views, timeout);
    }
    for (const MeshPiece& piece : pieces) copy_from_leaders(piece.buffers);
  }

  /// Copies the buffer of local rank `root` to the others. Across processes, the source is that
  /// rank of the first process.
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

  /// Makes the calling replica do a share of the overlapping collectives' work. CPU devices have no
  /// second stream that could do it.
  void assist(int rank) {
    if (device(0).is_cuda()) return;
    std::unique_lock lock(issue_mutex());
    // The CPU's communicator is never replaced, so it outlives the lock.
    Communicator* link = within_process_.get();
    lock.unlock();
    if (link == nullptr) return;
    const Span span("share of all_reduce", device(rank), rank);
    link->assist(place_[rank]);
  }

  /// Orders later work on the devices after the collectives that overlap it.
  void wait() {
    const std::lock_guard lock(issue_mutex());
    Communicator* link = (process_group_ != nullptr ? across_processes_ : within_process_).get();
    if (link != nullptr) link->wait();
  }

  /// Calls `Queue::throw_if_aborted` for every device.
  void throw_if_aborted(AbortNumber since) const {
    if (latest_abort() == 0) return;
    for (const Device place : distinct_) queue_of(place).throw_if_aborted(since);
  }

  /// The graph's collective nodes that span processes, by the number that all of those know them
  /// by. One thread at a time uses a process group, so this needs no lock.
  std::map<std::int64_t, std::weak_ptr<void>> collective_nodes;

 private:
  /// All meshes of GPUs share one lock. They may have GPUs in common, and collectives that reached
  /// two GPUs in different orders would deadlock.
  LOCKSTEP_VISIBLE static HangAwareMutex& gpu_issue_mutex() {
    static auto* const mutex = new HangAwareMutex;
    return *mutex;
  }
  HangAwareMutex& issue_mutex() {
    return device(0).is_cuda() ? gpu_issue_mutex() : cpu_issue_mutex_;
  }

  /// Call between the allocations for a collective and its launch. A process that ran out of memory
  /// reports that here, so the others throw and do not wait for it inside the collective.
  void confirm_allocations(Seconds timeout) const {
    process_rendezvous(process_group(), {RendezvousKind::buffers_allocated}, timeout);
  }

  /// Learns which replicas each process has, and returns the new wrapper's number. A device list
  /// that is new to one process must be new to all, since they make its communicator together.
  std::int64_t exchange_ranks(Seconds timeout) {
    const std::string text =
        concat("a wrapper on ", first_wrapper_ == 0 ? "a new list" : "the list", " of ",
               device(0).is_cuda() ? "GPUs" : "CPU devices",
               first_wrapper_ == 0 ? "" : concat(" of wrapper ", first_wrapper_));
    const std::vector<Numbers> places =
        process_rendezvous(process_group(), {RendezvousKind::new_wrapper, text}, timeout,
                           Numbers(place_.begin(), place_.end()));
    const std::int64_t wrapper = process_group_->count_wrapper();
    if (first_wrapper_ == 0) first_wrapper_ = wrapper;
    communicator_ranks_.clear();
    std::int64_t first = 0;
    for (int process = 0; process < process_group_->size(); ++process) {
      if (process == process_group_->rank()) rank_offset_ = world_size();
      for (const std::int64_t place : places[process]) communicator_ranks_.push_back(first + place);
      first += std::ranges::max(places[process]) + 1;
    }
    return wrapper;
  }

  /// Returns the communicator for `scope`, and makes it on first use. It is null if the scope has
  /// only one device. The caller holds `issue_mutex`.
  Communicator* communicator(CommScope scope, Seconds timeout) {
    if (process_group_ != nullptr && scope == CommScope::world) {
      // This one is not replaced when it breaks, since that would take all processes.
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

  std::vector<View> own_blocks(const ShardLayout& layout, std::span<const Array> padded) const {
    std::vector<View> views;
    views.reserve(leaders_.size());
    for (const int rank : leaders_) {
      views.push_back(layout.block(padded[rank], communicator_ranks_[rank_offset_ + rank]));
    }
    return views;
  }

  std::vector<View> equal_blocks(std::span<const Array> buffers) const {
    const std::int64_t count = buffers.front().numel() / communicator_size();
    std::vector<View> views;
    views.reserve(leaders_.size());
    for (const int rank : leaders_) {
      views.push_back(narrowed(buffers[rank], 0, communicator_rank(rank) * count, count));
    }
    return views;
  }

  void add_to_leaders(std::span<const Array> buffers) const {
    for (int rank = 0; rank < size(); ++rank) {
      const Array& sum = buffers[leader_of(rank)];
      if (leader_of(rank) != rank) map_into<math::Add>(sum, sum, buffers[rank]);
    }
  }

  void copy_from_leaders(std::span<const Array> buffers) const {
    for (int rank = 0; rank < size(); ++rank) {
      if (leader_of(rank) != rank) copy_array(buffers[rank], buffers[leader_of(rank)]);
    }
  }

  std::vector<Device> devices_;
  std::shared_ptr<ProcessGroupImpl> process_group_;
  int rank_offset_ = 0;
  std::int64_t first_wrapper_ = 0;
  std::vector<Device> distinct_;
  std::vector<int> leaders_;    ///< The first rank of each distinct device.
  std::vector<int> place_;      ///< For each rank, the index of its distinct device.
  Numbers communicator_ranks_;  ///< For each global rank, the communicator rank of its device.
  std::int64_t flag_sums_ = 0;
  std::mutex workers_mutex_;
  std::deque<WorkerPool> worker_pools_;
  HangAwareMutex cpu_issue_mutex_;
  std::unique_ptr<Communicator> within_process_;
  std::unique_ptr<Communicator> across_processes_;
};

/// Returns the one mesh of a device list and a process group. Meshes are never destroyed, so that
/// no destructor waits or calls a vendor's library while the program ends.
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
