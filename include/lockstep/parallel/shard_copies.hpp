#pragma once

#include <utility>
#include <vector>

#include "lockstep/backend/array.hpp"

namespace lockstep::detail {

/// The copies that take one call's shards from the GPU that holds the batch to the others. They run
/// side by side, and that GPU computes meanwhile. It waits for them only before it writes in place,
/// and at the end of the call, after which the batch's memory may be reused.
class ShardCopies {
 public:
  ShardCopies() = default;
  ShardCopies(ShardCopies&&) = default;
  ShardCopies& operator=(ShardCopies&&) = delete;
  ~ShardCopies() {
    try {
      join();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the call has failed already.
    }
  }

  /// Does as `transferred`, but the source GPU does not wait for the copy.
  Array start(const Array& shard, Device device) {
    if (shard.device().is_cpu() || device.is_cpu()) return transferred(shard, device);
    const Array& dense = sources_.emplace_back(with_strides(shard, dense_strides_like(shard)));
    Array copy = empty_array(dense.shape, dense.strides, dense.dtype, device);
    copy.queue().start_copy_from(copy.data, dense.queue(), dense.data, extent_bytes(dense));
    return copy;
  }

  /// Call before the replicas run. Nothing announces a write through a pointer that the user holds,
  /// so such sources must wait for their copies now.
  void join_exposed() const {
    for (const Array& source : sources_) {
      if (source.storage->is_exposed()) source.queue().join_copies();
    }
  }

  /// Orders later work on the source GPUs after the copies.
  void join() const {
    for (const Array& source : sources_) source.queue().join_copies();
  }

 private:
  std::vector<Array> sources_;
};

}  // namespace lockstep::detail
