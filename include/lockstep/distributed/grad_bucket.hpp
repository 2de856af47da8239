#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/autograd/var.hpp"
#include "lockstep/distributed/replicated_storage.hpp"

namespace lockstep::detail {

/// The gradients of some replicated parameters, side by side on every rank, so that one collective
/// sums them all. Between backward passes every rank holds the full sums.
class GradBucket {
 public:
  struct Slot {
    View place{};  ///< Without its address.
    std::int64_t offset = 0;
    bool has_gradient = false;
    GradientHealth health{};
  };

  GradBucket(DeviceMesh& mesh, Seconds timeout, DType dtype)
      : mesh_(mesh), timeout_(timeout), dtype_(dtype) {}
  static std::shared_ptr<GradBucket> enrolled(DeviceMesh& mesh, Seconds timeout, DType dtype) {
    auto bucket = std::make_shared<GradBucket>(mesh, timeout, dtype);
    bucket->number_ = mesh.enrol(bucket);
    return bucket;
  }

  DeviceMesh& mesh() const { return mesh_; }
  Seconds timeout() const { return timeout_; }
  DType dtype() const { return dtype_; }
  std::uint64_t id() const { return id_; }
  /// The same on every process.
  std::int64_t number() const { return number_; }
  int size() const { return static_cast<int>(slots_.size()); }
  std::size_t bytes() const { return static_cast<std::size_t>(length_) * size_of(dtype_); }
  Slot& slot(int index) { return slots_[index]; }

  /// Only before the first `prepare`.
  int add_slot(const AccumulateGrad& leaf) {
    constexpr std::size_t alignment = 256;  // What the vendors' fastest kernels ask of an output.
    const auto unit = static_cast<std::int64_t>(alignment / size_of(dtype_));
    slots_.push_back({.place = {nullptr, dtype_, leaf.shape, leaf.strides}, .offset = length_});
    length_ += (leaf.shape.numel() + unit - 1) / unit * unit;
    return size() - 1;
  }

  Array gradient(int index, int rank) const {
    Array array{slots_[index].place, memory_->blocks[rank]};
    array.data = array.storage->data();
    advance_view(array, slots_[index].offset);
    return array;
  }

  /// Precedes writes. Memory is taken only now, so that frozen parts and inference need none. It is
  /// taken anew while the user holds a view of it, which may show a gradient since cleared.
  void prepare() {
    if (memory_ == nullptr || (is_viewed() && has_empty_slot())) reallocate();
    refresh();
    for (const std::shared_ptr<Storage>& block : memory_->blocks) block->begin_write();
  }

  void refresh() const {
    if (memory_ != nullptr) memory_->refresh();
  }

  /// Leaves one rank's term of the coming sum in a slot. The sum so far counts on the first only.
  void set_term(int index, int rank, const Var& term) const {
    const Array place = gradient(index, rank);
    if (mesh_.rank_offset() + rank == 0 && slots_[index].has_gradient) {
      if (term.defined()) map_into<math::Add>(place, place, term.array());
    } else if (!term.defined()) {
      place.queue().fill(place, 0);
    } else if (term.array().data != place.data) {
      place.queue().copy(place, term.array());
    }
  }

  /// Sums the given slots, in ascending order, over the ranks. Empty slots between them ride along,
  /// which is cheaper than another collective; those that hold a sum already must not.
  void reduce(std::span<const int> indices, Overlap overlap) {
    mesh_.process_rendezvous("the sum of gradients", {}, timeout_);
    int first = indices.front();
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const bool is_last = i + 1 == indices.size();
      if (!is_last && !has_gradient_between(indices[i], indices[i + 1])) continue;
      reduce_run(first, indices[i], overlap);
      if (!is_last) first = indices[i + 1];
    }
  }

 private:
  bool is_viewed() const {
    for (const std::shared_ptr<Storage>& block : memory_->blocks) {
      if (block.use_count() > 1) return true;
    }
    return false;
  }

  bool has_empty_slot() const {
    for (const Slot& entry : slots_) {
      if (!entry.has_gradient) return true;
    }
    return false;
  }

  bool has_gradient_between(int low, int high) const {
    for (int index = low + 1; index < high; ++index) {
      if (slots_[index].has_gradient) return true;
    }
    return false;
  }

  Array stretch(int rank, std::int64_t start, std::int64_t end) const {
    const std::shared_ptr<Storage>& block = memory_->blocks[rank];
    return narrowed({{block->data(), dtype_, length_, 1}, block}, 0, start, end - start);
  }

  void reallocate() {
    refresh();
    const auto fresh = std::make_shared<ReplicatedStorage>(mesh_, timeout_);
    for (int rank = 0; rank < mesh_.size(); ++rank) {
      const Array block = memory_ != nullptr ? cloned(stretch(rank, 0, length_))
                                             : full_array(length_, 0, dtype_, mesh_.device(rank));
      fresh->set(rank, block.storage);
    }
    memory_ = fresh;
  }

  void reduce_run(int first, int last, Overlap overlap) {
    const std::int64_t end = slots_[last].offset + slots_[last].place.numel();
    std::vector<Array> buffers;
    buffers.reserve(memory_->blocks.size());
    for (int rank = 0; rank < mesh_.size(); ++rank) {
      buffers.push_back(stretch(rank, slots_[first].offset, end));
    }
    mesh_.all_reduce(buffers, overlap, timeout_);
  }

  DeviceMesh& mesh_;
  Seconds timeout_;
  DType dtype_;
  std::uint64_t id_ = next_sequence_nr();
  std::int64_t number_ = 0;
  std::vector<Slot> slots_;
  std::int64_t length_ = 0;
  std::shared_ptr<ReplicatedStorage> memory_;
};

}  // namespace lockstep::detail
