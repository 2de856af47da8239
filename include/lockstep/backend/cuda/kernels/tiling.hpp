#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "lockstep/backend/cuda/kernels/pack.hpp"

// Divides a reduction among threads and blocks. Each result is an *item*, and the inputs that are
// merged into it are its *terms*: in a sum over each row, a row is an item and its elements are the
// terms. Sums, softmax, pooling and batch norm all work this way. Terms are always merged in the
// same order, with no atomic additions, so results repeat bit for bit.
namespace lockstep::detail::cuda {

/// Shared memory starts with a flag for `is_last_block`.
inline constexpr std::size_t shared_header_bytes = 16;

template <class T>
__device__ T* shared_cells() {
  return reinterpret_cast<T*>(shared_memory + shared_header_bytes);
}

/// Returns true in the last of `blocks` blocks to get here, which then sees all that the others
/// wrote before. No block waits for another. All threads of a block must call it. The last block
/// resets `ticket` to zero for the next kernel.
__device__ inline bool is_last_block(unsigned* ticket, unsigned blocks) {
  bool* is_last = reinterpret_cast<bool*>(shared_memory);
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    *is_last = atomicAdd(ticket, 1U) == blocks - 1;
    if (*is_last) *ticket = 0;
    __threadfence();
  }
  __syncthreads();
  return *is_last;
}

/// Says which are adjacent in memory, and so must go to neighbouring threads for coalesced loads.
enum class Adjacent : std::uint8_t { terms, items };

/// The geometry of a reduction's launch. A block takes one *tile* of `items_per_block` items, with
/// `threads_per_item` threads for each. If there are too few tiles to fill the GPU, `splits` blocks
/// divide each tile's terms, and the last of them to finish merges their results. `blockIdx.x` is
/// the tile and `blockIdx.y` the split.
struct Tiling {
  /// The number of loads that a thread should have in flight.
  static constexpr int terms_per_thread = 4;

  Index items = 0;
  Index terms = 0;
  Index tiles = 0;
  int splits = 1;
  int items_per_block = 1;
  int threads_per_item = 1;
  /// These two give the bits of `threadIdx.x` at which a thread's item, and its index among that
  /// item's threads, start.
  int item_shift = 0;
  int thread_shift = 0;
  /// `launch_tiles` sets these two: the splits' partial results, and a counter for each tile.
  void* partials = nullptr;
  unsigned* tickets = nullptr;

  /// `item_count` must not be zero. If items are adjacent, a block takes at least `least_items` of
  /// them where there are that many, which should be enough to fill a cache line.
  Tiling(const Launcher& launcher, Index item_count, Index term_count, Adjacent adjacent,
         int least_items = 8)
      : items(item_count), terms(term_count) {
    const Index resident = std::min<Index>(launcher.resident_blocks(), max_tickets);
    const bool by_item = adjacent == Adjacent::items;
    threads_per_item =
        power_of_two(ceil_div(terms, terms_per_thread),
                     block_threads / (by_item ? power_of_two(items, least_items) : 1));
    // If the items alone fill the GPU, a longer loop in each thread costs less than merging.
    while (threads_per_item > (by_item ? 1 : warp_lanes) &&
           items * threads_per_item >= 4 * resident * block_threads) {
      threads_per_item /= 2;
    }
    items_per_block = block_threads / threads_per_item;
    item_shift = by_item ? 0 : std::countr_zero(static_cast<unsigned>(threads_per_item));
    thread_shift = by_item ? std::countr_zero(static_cast<unsigned>(items_per_block)) : 0;
    tiles = ceil_div(items, items_per_block);
    splits = static_cast<int>(std::max<Index>(
        std::min(resident / tiles, ceil_div(terms, threads_per_item * terms_per_thread)), 1));
  }

  __device__ int item_in_block() const {
    return static_cast<int>(threadIdx.x >> item_shift) & (items_per_block - 1);
  }
  __device__ int thread_in_item() const {
    return static_cast<int>(threadIdx.x >> thread_shift) & (threads_per_item - 1);
  }
  __device__ Index first_item() const { return Index{blockIdx.x} * items_per_block; }
  __device__ Index item() const { return first_item() + item_in_block(); }
  __device__ bool has_item() const { return item() < items; }
  /// A thread's terms are `first_term() + k * term_stride()`, below `terms`. A thread without an
  /// item has none, but must still call `reduce_item`, which has barriers.
  __device__ Index first_term() const {
    return has_item() ? Index{blockIdx.y} * threads_per_item + thread_in_item() : terms;
  }
  __device__ Index term_stride() const { return Index{splits} * threads_per_item; }

  /// Merges each of the first `count` values over all the threads of an item, in all its splits.
  /// Returns true in the one thread whose `values` then hold the result.
  template <int N, class V, class Merge>
  __device__ bool reduce_item(V (&values)[N], int count, V identity, const Merge& merge) const {
    reduce_in_block(values, count, merge);
    if (splits > 1) {
      V* tile = static_cast<V*>(partials) + Index{blockIdx.x} * splits * N * items_per_block +
                item_in_block();
      LOCKSTEP_UNROLL
      for (int i = 0; i < N; ++i) {
        if (i < count && thread_in_item() == 0) {
          tile[(Index{blockIdx.y} * N + i) * items_per_block] = values[i];
        }
        values[i] = identity;
      }
      if (!is_last_block(tickets + blockIdx.x, static_cast<unsigned>(splits))) return false;
      for (int split = thread_in_item(); split < splits; split += threads_per_item) {
        LOCKSTEP_UNROLL
        for (int i = 0; i < N; ++i) {
          if (i < count) values[i] = merge(values[i], tile[(split * N + i) * items_per_block]);
        }
      }
      reduce_in_block(values, count, merge);
    }
    return thread_in_item() == 0 && has_item();
  }

  /// Gives every thread its item's result. Call it after `reduce_item`, and only if `splits` is 1.
  template <class V>
  __device__ V broadcast_item(V result) const {
    if (threads_per_item == 1) return result;
    V& cell = shared_cells<V>()[item_in_block() << item_shift];
    if (thread_in_item() == 0) cell = result;
    __syncthreads();
    return cell;
  }

 private:
  static int power_of_two(Index least, int limit) {
    return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<Index>(least, limit))));
  }

  /// A tree reduction in shared memory. Each cell is written once, so each level needs one barrier.
  template <int N, class V, class Merge>
  __device__ void reduce_in_block(V (&values)[N], int count, const Merge& merge) const {
    V* own = shared_cells<V>() + threadIdx.x;
    for (int half = threads_per_item / 2; half > 0; half /= 2) {
      LOCKSTEP_UNROLL
      for (int i = 0; i < N; ++i) {
        if (i < count && thread_in_item() >= half && thread_in_item() < 2 * half) {
          own[i * block_threads] = values[i];
        }
      }
      __syncthreads();
      const V* other = own + (half << thread_shift);
      LOCKSTEP_UNROLL
      for (int i = 0; i < N; ++i) {
        if (i < count && thread_in_item() < half) {
          values[i] = merge(values[i], other[i * block_threads]);
        }
      }
    }
  }
};

/// Launches a body that has a member `tiling`. `thread_bytes` is the size of the values that each
/// thread passes to `reduce_item` or `broadcast_item`.
template <class Body>
void launch_tiles(const Launcher& launcher, Body body, std::size_t thread_bytes) {
  Tiling& tiling = body.tiling;
  const Index cells = tiling.splits > 1 ? tiling.tiles * tiling.splits * tiling.items_per_block : 0;
  const Scratch partials = launcher.scratch(cells * static_cast<Index>(thread_bytes));
  tiling.partials = partials.as();
  tiling.tickets = launcher.gpu().signals()->tickets;
  launcher.launch(tiling.tiles, tiling.splits, shared_header_bytes + block_threads * thread_bytes,
                  body);
}

}  // namespace lockstep::detail::cuda
