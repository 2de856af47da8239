#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "lockstep/backend/cuda/kernels/runs.hpp"
#include "lockstep/backend/cuda/kernels/tiling.hpp"

// How the kernels of softmax and cross entropy go through their arrays, which are row-major
// [outer, size, inner]. A *line* is the `size` elements of one softmax. Each line is an item of the
// `Tiling`, and each of its packs is a term.
namespace lockstep::detail::cuda {

struct PackInLine {
  Index offset;  ///< From the start of the array, in elements.
  Index first;   ///< The position of the first lane in its line.
  int count;     ///< The number of lanes in use. It is 0 past the line's end.
  Access access;

  /// Rounds `values` to T, and stores the lanes that are in use.
  template <class T>
  __device__ void write(T* out, const Pack<Wide<T>, lanes_of<T>>& values) const {
    store(out + offset, count, access, converted<T>(values));
  }
};

/// Cuts the lines of some arrays of one shape into packs.
///
/// With a size such as 50,257, most rows do not start at a multiple of 16 bytes. The first pack of
/// such a row is cut short, so that all the later ones are aligned for vector instructions.
template <class T>
class Lines {
 public:
  static constexpr int lanes = lanes_of<T>;

  /// `shape` must have elements. If it has two dimensions, `inner` is 1.
  Lines(const Shape& shape, std::initializer_list<const void*> arrays)
      : size_(shape[1]),
        inner_(shape.dims() > 2 ? shape[2] : 1),
        count_(shape[0] * inner_.value),
        access_(inner_.value > 1 ? Access{inner_.value} : row_access<T>(size_, arrays)) {
    // A short row would gain less than its two partial packs cost.
    if (inner_.value > 1 || access_.is_packed || size_ < 16 * lanes) return;
    const int phase = phase_of(*arrays.begin());
    const auto is_in_phase = [&](const void* data) { return phase_of(data) == phase; };
    if (!std::all_of(arrays.begin(), arrays.end(), is_in_phase)) return;
    access_.is_packed = true;
    phase_ = phase;
    max_shift_ = lanes - 1;
  }

  Tiling tiling(const Launcher& launcher) const {
    return {launcher, count_, ceil_div(size_ + max_shift_, lanes),
            inner_.value > 1 ? Adjacent::items : Adjacent::terms, warp_lanes};
  }

  /// Calls `visit(packs, place)` for this thread's packs, where `packs[k]` comes from `arrays[k]`
  /// and has `filler` in its unused lanes.
  template <int K, class Visit>
  __device__ void for_each_pack(const Tiling& tiling, const T* const (&arrays)[K], T filler,
                                const Visit& visit) const {
    constexpr int batch = Tiling::terms_per_thread / K;
    const Index start = start_of(tiling.item());
    const Index stride = tiling.term_stride();
    for (Index term = tiling.first_term(); term < tiling.terms; term += batch * stride) {
      const Index first = first_lane(start, term);
      const Index step = stride * lanes;
      if (access_.is_packed && first >= 0 && first + (batch - 1) * step + lanes <= size_) {
        // These packs are whole and aligned. All their loads start before the first is used.
        Fetched<T> packs[batch][K];
        LOCKSTEP_UNROLL
        for (int i = 0; i < batch * K; ++i) {
          packs[i / K][i % K] =
              fetch(arrays[i % K] + start + first + i / K * step, lanes, aligned());
        }
        LOCKSTEP_UNROLL
        for (int i = 0; i < batch; ++i) {
          visit(packs[i], PackInLine{start + first + i * step, first + i * step, lanes, aligned()});
        }
        continue;
      }
      LOCKSTEP_NO_UNROLL
      for (int i = 0; i < batch; ++i) {
        const PackInLine place = locate(start, term + i * stride);
        if (place.count == 0) break;
        Fetched<T> packs[K];
        LOCKSTEP_UNROLL
        for (int k = 0; k < K; ++k) {
          packs[k] = fetch(arrays[k] + place.offset, place.count, access_, filler);
        }
        visit(packs, place);
      }
    }
  }

  /// Writes `value` to all of this thread's packs.
  __device__ void fill(const Tiling& tiling, T* out, Wide<T> value) const {
    const Index start = start_of(tiling.item());
    LOCKSTEP_NO_UNROLL
    for (Index term = tiling.first_term(); term < tiling.terms; term += tiling.term_stride()) {
      locate(start, term).write(out, repeated<lanes>(value));
    }
  }

 private:
  static int phase_of(const void* data) {
    return static_cast<int>(reinterpret_cast<std::uintptr_t>(data) % pack_bytes / sizeof(T));
  }

  __device__ Index start_of(Index line) const {
    const Index within = inner_.divmod(line);
    return line * size_ * inner_.value + within;
  }

  __device__ static Access aligned() { return {1, true}; }

  /// Returns where a pack would start in its line if none were cut short. That may be below 0.
  __device__ Index first_lane(Index start, Index term) const {
    return term * lanes - ((phase_ + start) & max_shift_);
  }

  __device__ PackInLine locate(Index start, Index term) const {
    const Index uncut = first_lane(start, term);
    const Index first = uncut > 0 ? uncut : 0;
    const Index end = uncut + lanes < size_ ? uncut + lanes : size_;
    const int count = end > first ? static_cast<int>(end - first) : 0;
    return {start + first * inner_.value, first, count, access_};
  }

  Index size_;
  Divisor inner_;
  Index count_;
  Access access_;
  int phase_ = 0;      ///< How many elements past a multiple of 16 bytes the arrays start.
  int max_shift_ = 0;  ///< The most lanes that a first pack may lack. It also serves as a bit mask.
};

/// Takes some sums over each line with `Passes::sum`, which returns true in the one thread that has
/// them, and then writes the line's results with `Passes::write`.
///
/// Blocks cannot wait for each other. So if a line is split among blocks, one launch writes its
/// sums to `saved`, and a second launch writes the results.
template <class Passes>
struct TwoPassBody {
  using Sums = typename Passes::Sums;

  Tiling tiling;
  Passes passes;
  Sums* saved = nullptr;
  bool is_second_launch = false;

  __device__ void operator()() const {
    Sums sums{};
    if (!is_second_launch) {
      const bool is_owner = passes.sum(tiling, sums);
      if (saved != nullptr) {
        if (is_owner) saved[tiling.item()] = sums;
        return;
      }
      sums = tiling.broadcast_item(sums);
    }
    if (!tiling.has_item()) return;
    if (is_second_launch) sums = saved[tiling.item()];
    passes.write(tiling, sums);
  }
};

template <class Passes>
void launch_two_passes(const Launcher& launcher, const Tiling& tiling, const Passes& passes) {
  using Sums = typename Passes::Sums;
  const Scratch saved = launcher.scratch<Sums>(tiling.splits > 1 ? tiling.items : 0);
  TwoPassBody<Passes> body{tiling, passes, saved.as<Sums>()};
  launch_tiles(launcher, body, sizeof(Sums));
  body.is_second_launch = true;
  if (tiling.splits > 1) launch_tiles(launcher, body, 0);
}

}  // namespace lockstep::detail::cuda
