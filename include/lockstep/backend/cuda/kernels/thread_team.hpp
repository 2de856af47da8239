#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include "lockstep/backend/cuda/kernels/tiling.hpp"
#include "lockstep/backend/math/group_statistics.hpp"

namespace lockstep::detail::cuda {

/// Neighbouring threads that work on one row or group of a norm, and that all need its sums. A team
/// is part of a warp, a warp, or several warps of one block. Its size is a power of two.
///
/// Every thread of a block must call `sum` and `all_agree`, even if its team has no work.
class ThreadTeam {
 public:
  /// The shared memory that `sum` needs.
  template <class W>
  static constexpr std::size_t shared_bytes =
      shared_header_bytes + block_threads / warp_lanes * sizeof(math::SumAndDot<W>);

  /// Makes the smallest team of at least `threads`, or a whole block.
  explicit ThreadTeam(Index threads)
      : shift_(std::countr_zero(
            std::bit_ceil(static_cast<unsigned>(std::min<Index>(threads, block_threads))))) {}

  LOCKSTEP_HOST_DEVICE int size() const { return 1 << shift_; }
  LOCKSTEP_HOST_DEVICE int teams_per_block() const { return block_threads >> shift_; }
  Index blocks_for(Index teams) const { return ceil_div(teams, teams_per_block()); }

  /// This thread's place in its team.
  __device__ int rank() const { return static_cast<int>(threadIdx.x) & (size() - 1); }
  __device__ int index_in_block() const { return static_cast<int>(threadIdx.x) >> shift_; }
  __device__ Index index_in_grid() const { return thread_in_grid() >> shift_; }

  /// Gives every thread the sum over its team, with the same bits. A butterfly of shuffles adds up
  /// each warp, so only a team of several warps needs shared memory and barriers.
  template <class W>
  __device__ math::SumAndDot<W> sum(math::SumAndDot<W> own) const {
    LOCKSTEP_UNROLL
    for (int step = warp_lanes / 2; step > 0; step /= 2) {
      if (step >= size()) continue;
      own.sum += __shfl_xor_sync(all_lanes, own.sum, step);
      own.dot += __shfl_xor_sync(all_lanes, own.dot, step);
    }
    if (size() <= warp_lanes) return own;
    auto* warps = shared_cells<math::SumAndDot<W>>();
    if (threadIdx.x % warp_lanes == 0) warps[threadIdx.x / warp_lanes] = own;
    __syncthreads();
    const int count = size() / warp_lanes;
    math::SumAndDot<W> total;
    LOCKSTEP_NO_UNROLL
    for (int i = 0; i < count; ++i) total += warps[index_in_block() * count + i];
    __syncthreads();  // The cells may be written again after this.
    return total;
  }

  /// Returns whether `vote` is true in all the teams that wait for each other in `sum`, and so must
  /// leave a loop around it together.
  __device__ bool all_agree(bool vote) const {
    if (size() > warp_lanes) return __syncthreads_and(vote ? 1 : 0) != 0;
    return __ballot_sync(all_lanes, vote ? 1 : 0) == all_lanes;
  }

 private:
  static constexpr unsigned all_lanes = ~0U;

  int shift_;
};

}  // namespace lockstep::detail::cuda
