#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/accumulate_grad.hpp"
#include "lockstep/core/modes.hpp"
#include "lockstep/distributed/ownership.hpp"
#include "lockstep/distributed/replicated_storage.hpp"
#include "lockstep/replica/device_mesh.hpp"

namespace lockstep::detail {

/// The buffers of a `GradBucket`, one on each local rank, and the places of the slots in them. A
/// frozen parameter's slot is left out of the buffer, so it costs neither memory nor traffic.
class BucketMemory {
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

  const ReplicaGroup& group() const { return group_; }
  /// Returns the size of all slots, frozen or not.
  std::size_t bytes() const { return bytes_; }
  Slot& slot(int index) { return slots_[index]; }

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

  /// Returns which device owns which elements of a slot: each owns those that lie in its block of
  /// the buffer. For a slot without a gradient, this uses the offset that the next backward will
  /// give it. If its parameter is also frozen, it will get no memory, and so is not sharded.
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

  /// Frees the buffers if all parameters are frozen and have no gradients, since no backward pass
  /// will then come to shrink them.
  void release_if_unneeded() {
    if (memory_ == nullptr || std::ranges::any_of(slots_, &Slot::needs_memory)) return;
    memory_ = nullptr;
    for (Slot& slot : slots_) slot.offset = -1;
  }

 protected:
  BucketMemory(const ReplicaGroup& group, DType dtype) : group_(group), dtype_(dtype) {}

  /// Allocates on first use, so that inference needs no memory. The bucket moves to new memory if
  /// parameters have been frozen or unfrozen. It also does so if the user still holds a view from
  /// `grad()` and some slot is empty, so that the view keeps its values.
  void begin_writes() {
    const auto is_empty = [](const Slot& s) { return s.has_memory() && !s.has_gradient; };
    if (memory_ == nullptr || has_misplaced_slot()) {
      lay_out();
    } else if (is_viewed() && std::ranges::any_of(slots_, is_empty)) {
      reallocate([this](int rank) { return cloned(flat(rank)); });
    }
    for (const std::shared_ptr<Storage>& block : memory_->blocks()) block->begin_write();
  }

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

  ReplicaGroup group_;
  std::vector<Slot> slots_;
  std::int64_t length_ = 0;  ///< Of each buffer, in elements.
  std::shared_ptr<ReplicatedStorage> memory_;

 private:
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

  DType dtype_;
  std::size_t bytes_ = 0;
};

}  // namespace lockstep::detail
