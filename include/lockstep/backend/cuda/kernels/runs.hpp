#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <initializer_list>

#include "lockstep/backend/axes.hpp"
#include "lockstep/backend/cuda/kernels/pack.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail::cuda {

/// Divides by a number that is fixed for a launch. A GPU has no instruction for integer division,
/// so numbers below 2^31 are multiplied by a reciprocal instead (Granlund and Montgomery, 1994).
struct Divisor {
  Index value = 1;
  std::uint32_t shift = 0;
  std::uint32_t multiplier = 1;

  Divisor() = default;
  explicit Divisor(Index number) : value(number) {
    if (value < 1 || value > INT32_MAX) return;
    const auto divisor = static_cast<std::uint64_t>(value);
    shift = static_cast<std::uint32_t>(std::bit_width(divisor - 1));
    multiplier =
        static_cast<std::uint32_t>((((std::uint64_t{1} << shift) - divisor) << 32U) / divisor + 1);
  }

  /// `number` must not be negative.
  __device__ Index quotient(Index number) const {
    if ((number | value) > INT32_MAX) return number / value;
    const auto small = static_cast<std::uint32_t>(number);
    return (__umulhi(small, multiplier) + small) >> shift;
  }

  /// Divides `number` in place, and returns the remainder.
  __device__ Index divmod(Index& number) const {
    const Index whole = number;
    number = quotient(whole);
    return whole - number * value;
  }
};

/// The offsets of one pack, in elements, in each of K arrays.
template <int K>
struct PackOffsets {
  Index offsets[K];
  int count;  ///< The number of lanes in use, which is smaller in the last pack of a run.

  __device__ Index operator[](int array) const { return offsets[array]; }
};

/// Maps the index of a pack to its offsets in up to four strided arrays of one shape. The
/// dimensions are sorted by the first array's strides. A *run* is a line along the innermost one,
/// and is cut into packs. Dimensions that are contiguous with each other in every array are merged,
/// so dense arrays are a single run and need no division.
class Runs {
 public:
  static constexpr int max_arrays = Axis::max_arrays;

  /// `arrays` holds each array's strides, where null means all zeros. `shape` must have elements. A
  /// pack has one lane until `set_lanes` is called.
  Runs(const Shape& shape, std::initializer_list<const Shape*> arrays) {
    Axis all[max_dims] = {{1, {}}};
    const int count = merged_axes(all, shape, arrays);
    length_ = all[0].size;
    std::copy_n(all[0].strides, max_arrays, steps_);
    for (int d = 1; d < count; ++d, ++outer_dims_) {
      std::copy_n(all[d].strides, max_arrays, strides_[outer_dims_]);
      if (d > 1) inner_sizes_[outer_dims_] = Divisor(all[d - 1].size);
      runs_ *= all[d].size;
    }
    set_lanes(1);
  }

  void set_lanes(int lanes) {
    lanes_ = lanes;
    inner_sizes_[0] = Divisor(ceil_div(length_, lanes));
    packs_ = runs_ * inner_sizes_[0].value;
  }

  LOCKSTEP_HOST_DEVICE Index packs() const { return packs_; }
  Index length() const { return length_; }
  LOCKSTEP_HOST_DEVICE Index step(int array) const { return steps_[array]; }

  /// Returns the bitwise or of the strides between an array's runs, for `can_pack`.
  Index spacing(int array) const {
    Index bits = 0;
    for (int d = 0; d < outer_dims_; ++d) bits |= strides_[d][array];
    return bits;
  }

  /// Returns how to load or store an array's packs. `other_spacing` is the bitwise or of any
  /// strides that the kernel adds to the offsets itself.
  Access access(int array, const View& view, Index other_spacing = 0) const {
    return {steps_[array], steps_[array] == 1 && can_pack(view.data, size_of(view.dtype), lanes_,
                                                          spacing(array) | other_spacing)};
  }

  /// Returns a pack's offsets in the first K arrays.
  template <int K>
  __device__ PackOffsets<K> locate(Index pack) const {
    const Index first = (outer_dims_ > 0 ? inner_sizes_[0].divmod(pack) : pack) * lanes_;
    PackOffsets<K> place;
    place.count = lanes_before(length_, first, lanes_);
    LOCKSTEP_UNROLL
    for (int k = 0; k < K; ++k) place.offsets[k] = first * steps_[k];
    LOCKSTEP_NO_UNROLL
    for (int d = 0; d < outer_dims_; ++d) {
      const Index position = d + 1 < outer_dims_ ? inner_sizes_[d + 1].divmod(pack) : pack;
      LOCKSTEP_UNROLL
      for (int k = 0; k < K; ++k) place.offsets[k] += position * strides_[d][k];
    }
    return place;
  }

 private:
  int lanes_ = 1;
  int outer_dims_ = 0;
  Index length_ = 1;
  Index runs_ = 1;
  Index packs_ = 1;
  Index steps_[max_arrays] = {};
  /// For each outer dimension, the size of the next one inward. The first size is in packs.
  Divisor inner_sizes_[max_dims - 1];
  Index strides_[max_dims - 1][max_arrays] = {};
};

inline Runs packed_runs(int lanes, const Shape& shape, std::initializer_list<const Shape*> arrays) {
  Runs runs(shape, arrays);
  runs.set_lanes(lanes);
  return runs;
}

/// Returns a copy of `sizes` with one entry replaced.
inline Shape with_entry(Shape sizes, int dim, Index value) {
  sizes[dim] = value;
  return sizes;
}

}  // namespace lockstep::detail::cuda
