#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/autograd/accumulate_grad.hpp"
#include "lockstep/core/modes.hpp"
#include "lockstep/distributed/bucket_registry.hpp"
#include "lockstep/distributed/ownership.hpp"
#include "lockstep/distributed/replicated_storage.hpp"
#include "lockstep/replica/device_mesh.hpp"

namespace lockstep::detail {

/// The gradients of some replicated parameters, side by side in one buffer on every rank, so that
/// one all-reduce sums them all. Each parameter has a slot. During backward, a slot holds one
/// rank's term of the sum. Between backward passes it holds the whole sum on every rank, and the
/// optimizer reads it there.
///
/// The buckets are made once, when a module is wrapped: `assign_buckets` takes the parameters in
/// the model's order, gives each a slot in the open bucket of its type, and opens a new bucket when
/// that one is full. It then gives the leaf of every copy a `BucketSink` for that slot. A frozen
/// parameter's slot is left out of the buffer, so it costs neither memory nor traffic.
///
/// If a sharded optimizer trains any of the parameters, a reduce-scatter takes the place of the
/// all-reduce. The bucket is then scattered: the buffer is one equal block for each device, and
/// only a device's own block holds sums. Whoever needs a whole gradient calls `make_whole`.
class GradBucket final : public Gatherable {
 public:
  struct Slot {
    View layout{};             ///< It has no address.
    std::int64_t offset = -1;  ///< In elements. It is negative while the slot is left out.
    bool is_frozen = false;
    bool has_gradient = false;
    GradientHealth health{};
    std::weak_ptr<const void> sharded_by{};  ///< As in `AccumulateGrad`.

    bool has_memory() const { return offset >= 0; }
    bool needs_memory() const { return !is_frozen || has_gradient; }
  };

  static std::shared_ptr<GradBucket> create(const ReplicaGroup& group, DType dtype) {
    std::shared_ptr<GradBucket> bucket(new GradBucket(group, dtype));
    if (group.spans_processes()) bucket->index_ = registry(group).add(bucket);
    return bucket;
  }

  /// Returns this process's bucket for the `index` that another has sent, or null if it is gone.
  static std::shared_ptr<GradBucket> find(const ReplicaGroup& group, std::int64_t index) {
    return std::static_pointer_cast<GradBucket>(registry(group).find(index));
  }

  const ReplicaGroup& group() const { return group_; }
  /// Orders all buckets of this process by age.
  std::uint64_t id() const { return id_; }
  /// Names the bucket to the other processes of its group, which make theirs in the same order.
  std::int64_t index() const { return index_; }
  /// Returns the size of all slots, frozen or not.
  std::size_t bytes() const { return bytes_; }
  Slot& slot(int index) { return slots_[index]; }
  bool is_scattered() const { return is_scattered_; }
  std::int64_t buffer_length() const override { return memory_ != nullptr ? length_ : 0; }

  /// Returns the new slot's index.
  int add_slot(const AccumulateGrad& leaf, bool is_frozen) {
    const View layout{nullptr, dtype_, leaf.result().shape, leaf.strides};
    slots_.push_back({.layout = layout, .is_frozen = is_frozen, .sharded_by = leaf.sharded_by});
    bytes_ += static_cast<std::size_t>(length_of(slots_.back())) * size_of(dtype_);
    return static_cast<int>(slots_.size()) - 1;
  }

  /// Returns a slot's memory on one local rank.
  Array view(int index, int rank) const {
    Array array{slots_[index].layout, memory_->blocks()[rank]};
    array.data = array.storage->data();
    advance_view(array, slots_[index].offset);
    return array;
  }

  /// Divides a slot among the devices in whose blocks it lies. A slot without a gradient counts as
  /// where the next backward will put it, and as not sharded if that is nowhere.
  Ownership ownership(int index) const {
    const Slot& own = slots_[index];
    if (!own.needs_memory()) return {};
    std::int64_t offset = own.offset;
    std::int64_t length = length_;
    if (!own.has_gradient) {
      std::vector<Slot> packed = slots_;
      length = pack(packed);
      offset = packed[index].offset;
    }
    Ownership owners{group_, Numbers(group_.mesh().communicator_size() + 1)};
    const std::int64_t block = length / (std::ssize(owners.bounds) - 1);
    for (std::int64_t i = 0; i < std::ssize(owners.bounds); ++i) {
      owners.bounds[i] = std::clamp<std::int64_t>(i * block - offset, 0, own.layout.numel());
    }
    return owners;
  }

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

  /// Allocates on first use, so that inference needs no memory. The bucket moves to new memory if
  /// parameters have been frozen or unfrozen. It also does so if the user still holds a view from
  /// `grad()` and some slot is empty, so that the view keeps its values.
  void prepare_for_writes() {
    if (memory_ != nullptr && !is_scattered_) memory_->before_read();
    const auto is_empty = [](const Slot& s) { return s.has_memory() && !s.has_gradient; };
    if (memory_ == nullptr || has_misplaced_slot()) {
      lay_out();
    } else if (is_viewed() && std::ranges::any_of(slots_, is_empty)) {
      reallocate([this](int rank) { return cloned(flat(rank)); });
    }
    for (const std::shared_ptr<Storage>& block : memory_->blocks()) block->begin_write();
  }

  /// Frees the buffers if all parameters are frozen and have no gradients, since no backward pass
  /// will then come to shrink them.
  void release_if_unneeded() {
    if (memory_ == nullptr || std::ranges::any_of(slots_, &Slot::needs_memory)) return;
    memory_ = nullptr;
    for (Slot& slot : slots_) slot.offset = -1;
  }

  /// Writes one rank's gradient to its slot before the all-reduce, or zeros if `term` is undefined.
  /// Only global rank 0 adds the accumulated gradient, so that it counts once, or
  /// before a reduce-scatter each rank the part that it owns.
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
    // The blocks must be equal, so the other slots are summed too, and have to come through that.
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

  GradBucket(const ReplicaGroup& group, DType dtype) : group_(group), dtype_(dtype) {}

  Array flat(int rank) const {
    const std::shared_ptr<Storage>& block = memory_->blocks()[rank];
    return {{block->data(), dtype_, length_, 1}, block};
  }

  std::vector<Array> buffers() const {
    std::vector<Array> all;
    all.reserve(group_.size());
    for (int rank = 0; rank < group_.size(); ++rank) all.push_back(flat(rank));
    return all;
  }

  bool has_misplaced_slot() const {
    return std::ranges::any_of(slots_,
                               [](const Slot& s) { return s.has_memory() != s.needs_memory(); });
  }

  bool is_viewed() const {
    return std::ranges::any_of(memory_->blocks(),
                               [](const auto& block) { return block.use_count() > 1; });
  }

  void zero_unowned(int index, int rank) const {
    const Array place = view(index, rank);
    const Ownership owners = ownership(index);
    const std::int64_t end = owners.offset(rank) + owners.count(rank);
    place.queue().fill(flat_range(place, 0, owners.offset(rank)), 0);
    place.queue().fill(flat_range(place, end, place.numel() - end), 0);
  }

  /// Gives the slots that need memory their offsets. Returns the length of the buffer, which is one
  /// aligned block for each device.
  std::int64_t pack(std::vector<Slot>& slots) const {
    std::int64_t length = 0;
    for (Slot& slot : slots) {
      slot.offset = slot.needs_memory() ? std::exchange(length, length + length_of(slot)) : -1;
    }
    const std::int64_t unit = 8 * group_.mesh().communicator_size();
    return (length + unit - 1) / unit * unit;
  }

  /// Returns a slot's number of elements, with the padding that aligns the next slot.
  std::int64_t length_of(const Slot& slot) const {
    constexpr std::size_t alignment = 256;  // The vendors' fastest kernels ask this of an output.
    const auto unit = static_cast<std::int64_t>(alignment / size_of(dtype_));
    return (slot.layout.numel() + unit - 1) / unit * unit;
  }

  /// Nothing changes unless `make_buffer` succeeds for every local rank.
  void reallocate(const std::function<Array(int)>& make_buffer) {
    const Scoped purpose(allocation_purpose(), Purpose::gradient);
    const auto fresh = std::make_shared<ReplicatedStorage>(group_);
    for (int rank = 0; rank < group_.size(); ++rank) {
      fresh->set_block(rank, make_buffer(rank).storage);
    }
    // Only the user's views keep the old buffers.
    for (int rank = 0; memory_ != nullptr && rank < group_.size(); ++rank) {
      memory_->blocks()[rank]->account().set_purpose(Purpose::other);
    }
    memory_ = fresh;
  }

  /// Packs the slots that need memory into new buffers, with the values that they hold.
  void lay_out() {
    std::vector<Slot> packed = slots_;
    const std::int64_t length = pack(packed);
    reallocate([&](int rank) {
      Array buffer = full_array(length, 0, dtype_, group_.devices()[rank]);
      for (std::size_t i = 0; i < packed.size(); ++i) {
        if (!slots_[i].has_memory() || !packed[i].has_memory()) continue;
        const std::int64_t count = packed[i].layout.numel();
        buffer.queue().copy(narrowed(buffer, 0, packed[i].offset, count),
                            narrowed(flat(rank), 0, slots_[i].offset, count));
      }
      return buffer;
    });
    for (std::size_t i = 0; i < packed.size(); ++i) slots_[i].offset = packed[i].offset;
    length_ = length;
  }

  void all_reduce_range(const Slot& first, const Slot& last, Overlap overlap) {
    const std::int64_t length = last.offset + last.layout.numel() - first.offset;
    std::vector<Array> ranges = buffers();
    for (Array& range : ranges) narrow_view(range, 0, first.offset, length);
    group_.mesh().all_reduce(ranges, overlap, group_.timeout());
  }

  ReplicaGroup group_;
  DType dtype_;
  std::uint64_t id_ = next_sequence_nr();
  std::int64_t index_ = -1;
  std::vector<Slot> slots_;
  std::size_t bytes_ = 0;
  std::int64_t length_ = 0;  ///< Of each buffer, in elements.
  std::shared_ptr<ReplicatedStorage> memory_;
  bool is_scattered_ = false;  ///< It is the same on all processes.
  bool is_watched_ = false;    ///< The user could see the buffers when this backward began.
};

/// Keeps the gradient of one copy of a parameter in its bucket's slot. All copies share the slot's
/// state, so clearing one clears all.
struct LOCKSTEP_VISIBLE BucketSink final : GradientSink {
  BucketSink(std::shared_ptr<GradBucket> owner, int index, int local_rank)
      : bucket(std::move(owner)), slot(index), rank(local_rank) {}

  Array gradient() const override {
    if (!has_gradient()) return {};
    bucket->make_whole();
    return bucket->view(slot, rank);
  }
  Array destination() const override { return has_gradient() ? Array{} : bucket->view(slot, rank); }

  /// Puts a gradient from before the module was wrapped, which needs no all-reduce, in every copy's
  /// empty slot. In backward, the `Reducer` takes the gradients before they get here.
  void accumulate(const Array& term, bool /*may_keep*/) override {
    const Scoped needs_memory(bucket->slot(slot).is_frozen, false);
    bucket->prepare_for_writes();
    overwrite(bucket->view(slot, rank), term);
    bucket->slot(slot).has_gradient = true;
  }

  void clear() override {
    bucket->slot(slot).has_gradient = false;
    health() = {};
    if (bucket->slot(slot).is_frozen) bucket->release_if_unneeded();
  }

  void set_frozen(bool is_frozen) const {
    bucket->slot(slot).is_frozen = is_frozen;
    bucket->release_if_unneeded();
  }

  GradientHealth& health() override { return bucket->slot(slot).health; }
  bool has_gradient() const override { return bucket->slot(slot).has_gradient; }

  std::shared_ptr<GradBucket> bucket;
  int slot;
  int rank;
};

/// Returns null unless `node` is the leaf of a replicated parameter's copy.
inline const BucketSink* bucket_sink_of(const Node& node) {
  if (!node.is_leaf()) return nullptr;
  return dynamic_cast<BucketSink*>(static_cast<const AccumulateGrad&>(node).external_sink.get());
}

}  // namespace lockstep::detail
