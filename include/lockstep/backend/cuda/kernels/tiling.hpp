#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "lockstep/backend/cuda/kernels/pack.hpp"

// How threads share work in which each of some *items* has many *terms*: sums, softmax, batch norm.
// Terms are always merged in the same order, so results repeat bit for bit.
namespace lockstep::detail::cuda {

/// Shared memory starts with a flag for `is_last_block`.
inline constexpr std::size_t shared_header_bytes = 16;

template <class T>
__device__ T* shared_cells() {
  return reinterpret_cast<T*>(shared_memory + shared_header_bytes);
}

/// True in the last of `blocks` to get here, which sees what the others wrote before. None waits.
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

/// What lies side by side in memory, and so must go to neighbouring threads.
enum class Adjacent : std::uint8_t { terms, items };

/// A block takes `slots` items, with `members` threads for each. Where that leaves the GPU idle,
/// `splits` blocks share the same items, and the last of them to finish merges their results.
struct Tiling {
  /// As many loads as a thread should have in flight.
  static constexpr int terms_per_thread = 4;

  Index items = 0;
  Index terms = 0;
  Index tiles = 0;
  int splits = 1;
  int items_per_block = 1;
  int threads_per_item = 1;
  int item_shift = 0;
  int thread_shift = 0;
  void* partials = nullptr;
  unsigned* tickets = nullptr;

  /// `item_count` is not zero. `least_slots` adjacent items should fill a cache line.
  Tiling(const Launcher& launcher, Index item_count, Index term_count, Adjacent adjacent,
         int least_items = 8)
      : items(item_count), terms(term_count) {
    const Index resident = std::min<Index>(launcher.resident_blocks(), max_tickets);
    const bool by_item = adjacent == Adjacent::items;
    threads_per_item =
        power_of_two(ceil_div(terms, terms_per_thread),
                     block_threads / (by_item ? power_of_two(items, least_items) : 1));
    // With items to spare, longer loops are cheaper than merging.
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
  /// A thread without an item has no terms, but must still reach every merge.
  __device__ Index first_term() const {
    return has_item() ? Index{blockIdx.y} * threads_per_item + thread_in_item() : terms;
  }
  __device__ Index term_stride() const { return Index{splits} * threads_per_item; }

  /// Merges the first `count` values over an item's threads. True for the one that has the result.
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

  /// After `gather`, without splits: gives every thread its item's result.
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

  /// A tree. Each cell is written once, so one barrier a level is enough.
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

/// For a body with a member `tiling`, whose threads each gather or share up to `thread_bytes`.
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
