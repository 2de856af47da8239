#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/distributed/bucket_memory.hpp"
#include "lockstep/distributed/bucket_registry.hpp"
#include "lockstep/distributed/ownership.hpp"
#include "lockstep/replica/device_mesh.hpp"

namespace lockstep::detail {

/// The gradients of some replicated parameters, side by side in one buffer on every rank, so that
/// one all-reduce sums them all. Each parameter has a slot. During backward, a slot holds one
/// rank's term of the sum. Between backward passes it holds the whole sum on every rank, and the
/// optimizer reads it there.
///
/// The buckets are made once, when a module is wrapped: `assign_buckets` takes the parameters in
/// the model's order, gives each a slot in the open bucket of its type, and opens a new bucket when
/// that one is full. It then gives the leaf of every copy a `BucketSink` for that slot.
///
/// If a sharded optimizer trains any of the parameters, a reduce-scatter takes the place of the
/// all-reduce. The bucket is then scattered: the buffer is one equal block for each device, and
/// only a device's own block holds sums. Whoever needs a whole gradient calls `make_whole`.
class GradBucket final : public BucketMemory, public Gatherable {
 public:
  static std::shared_ptr<GradBucket> create(const ReplicaGroup& group, DType dtype) {
    std::shared_ptr<GradBucket> bucket(new GradBucket(group, dtype));
    if (group.spans_processes()) bucket->index_ = registry(group).add(bucket);
    return bucket;
  }

  /// Returns this process's bucket for the `index` that another has sent, or null if it is gone.
  static std::shared_ptr<GradBucket> find(const ReplicaGroup& group, std::int64_t index) {
    return std::static_pointer_cast<GradBucket>(registry(group).find(index));
  }

  /// Orders all buckets of this process by age.
  std::uint64_t id() const { return id_; }
  /// Names the bucket to the other processes of its group, which make theirs in the same order.
  std::int64_t index() const { return index_; }
  bool is_scattered() const { return is_scattered_; }
  std::int64_t buffer_length() const override { return memory_ != nullptr ? length_ : 0; }

  /// Gathers the sums, if they are scattered. One process may call this alone.
  void make_whole() {
    if (!is_scattered_) return;
    refuse_inside_replica("grad",
                          "a sharded optimizer's gradient is gathered by the first grad() after "
                          "backward, so make that call outside run()");
    if (!group_.spans_processes()) return all_gather();
    while (is_scattered_)
      group_.process_rendezvous({RendezvousKind::gradient_read}, Numbers{index_, 0});
  }

  void all_gather() override {
    for (const std::shared_ptr<Storage>& block : memory_->blocks()) block->begin_write();
    group_.mesh().all_gather_in_place(buffers(), group_.timeout());
    is_scattered_ = false;
  }

  /// Chooses between an all-reduce and a reduce-scatter for one backward, and readies the buffers.
  void begin_backward() {
    const bool scatters = std::ranges::any_of(
        slots_, [](const Slot& slot) { return slot.needs_memory() && !slot.sharded_by.expired(); });
    if (std::ranges::none_of(slots_, &Slot::has_gradient)) is_scattered_ = false;
    // An accumulated sum must not move to a block that another device owns.
    if (!scatters || has_misplaced_slot()) make_whole();
    prepare_for_writes();
    is_watched_ = is_viewed() || std::ranges::any_of(memory_->blocks(), &Storage::is_exposed);
    is_scattered_ = scatters;
    if (scatters && group_.spans_processes()) registry(group_).keep(index_);
  }

  /// A user who still has a view or a pointer from `grad()` may read it at any time.
  void end_backward() {
    if (is_watched_) make_whole();
  }

  /// Readies the buffers for gradients that are about to be written.
  void prepare_for_writes() {
    if (memory_ != nullptr && !is_scattered_) memory_->before_read();
    begin_writes();
  }

  /// Puts one rank's term in its slot before the ranks' slots are summed. An undefined `term`
  /// counts as zeros. A sum from an earlier backward must count once, so only global rank 0 keeps
  /// it and adds its term to it. Before a reduce-scatter, each rank does that for the elements that
  /// it owns.
  void write_term(int index, int rank, const Array& term) const {
    const Array place = view(index, rank);
    if (slots_[index].has_gradient && (is_scattered_ || group_.rank_offset() + rank == 0)) {
      if (is_scattered_) zero_unowned(index, rank);
      if (term.defined()) map_into<math::Add>(place, place, term);
    } else if (!term.defined()) {
      place.queue().fill(place, 0);
    } else if (term.data != place.data) {  // Otherwise the kernel wrote straight to the slot.
      place.queue().copy(place, term);
    }
  }

  /// Starts the sum that `begin_backward` chose, of the given slots, which are in ascending order.
  void reduce(std::span<const int> indices, Overlap overlap) {
    if (!is_scattered_) return all_reduce(indices, overlap);
    const std::vector<Array> all = buffers();
    group_.process_rendezvous(
        {.kind = RendezvousKind::bucket_reduce_scatter, .buffer = &all.front()});
    // The devices' blocks must have equal sizes, so the reduce-scatter covers the whole buffer. Any
    // other slot that holds a sum is zeroed except on its owners, so that summing it again leaves
    // it unchanged.
    for (int index = 0; index < std::ssize(slots_); ++index) {
      if (!slots_[index].has_gradient || std::ranges::binary_search(indices, index)) continue;
      for (int rank = 0; rank < group_.size(); ++rank) zero_unowned(index, rank);
    }
    group_.mesh().reduce_scatter_in_place(all, overlap, group_.timeout());
  }

 private:
  /// Sums the given slots, which are in ascending order, over all ranks. Empty slots between them
  /// are sent too, since that is cheaper than a further collective. A slot that already holds a sum
  /// must not be summed again, so it splits the range.
  void all_reduce(std::span<const int> indices, Overlap overlap) {
    // The buffers' lengths differ if the processes have frozen different parameters.
    const View buffer = flat(0);
    group_.process_rendezvous({.kind = RendezvousKind::bucket_all_reduce, .buffer = &buffer});
    for (std::size_t first = 0, last = 0; last < indices.size(); ++last) {
      const auto after = slots_.begin() + indices[last] + 1;
      if (last + 1 < indices.size() &&
          std::ranges::none_of(after, slots_.begin() + indices[last + 1], &Slot::has_gradient)) {
        continue;
      }
      all_reduce_range(slots_[indices[first]], slots_[indices[last]], overlap);
      first = last + 1;
    }
  }

  static BucketRegistry& registry(const ReplicaGroup& group) {
    return BucketRegistry::of(*group.process_group());
  }

  GradBucket(const ReplicaGroup& group, DType dtype) : BucketMemory(group, dtype) {}

  void zero_unowned(int index, int rank) const {
    const Array place = view(index, rank);
    const Ownership owners = ownership(index);
    const std::int64_t end = owners.offset(rank) + owners.count(rank);
    place.queue().fill(flat_range(place, 0, owners.offset(rank)), 0);
    place.queue().fill(flat_range(place, end, place.numel() - end), 0);
  }

  void all_reduce_range(const Slot& first, const Slot& last, Overlap overlap) {
    const std::int64_t length = last.offset + last.layout.numel() - first.offset;
    std::vector<Array> ranges = buffers();
    for (Array& range : ranges) narrow_view(range, 0, first.offset, length);
    group_.mesh().all_reduce(ranges, overlap, group_.timeout());
  }

  std::uint64_t id_ = next_sequence_nr();
  std::int64_t index_ = -1;
  bool is_scattered_ = false;  ///< It is the same on all processes.
  bool is_watched_ = false;    ///< The user could see the buffers when this backward began.
};

}  // namespace lockstep::detail
