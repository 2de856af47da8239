#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "lockstep/backend/cuda/kernels/tiling.hpp"

namespace lockstep::detail::cuda {

/// A bit for each element of a batch norm's result, which says whether the fused ReLU lets its
/// gradient through. Backward reads this in place of the result, which is 16 times as large.
///
/// A pack has one byte. The packs of a row form groups of up to eight, and each group has all its
/// rows together. A block takes at least such a group, so a warp's bytes are adjacent.
struct ReluMask {
  std::uint8_t* data;  ///< May be null.
  int group;

  ReluMask(const View* mask, const View& x)
      : data(data_or_null<std::uint8_t>(mask)), group(group_for(x)) {}

  /// Returns the size of the mask for the matrix `x`.
  static Index bytes_for(const View& x) {
    return ceil_div(packs_in_row(x), group_for(x)) * group_for(x) * x.shape[0];
  }

  /// Returns the byte of this thread's pack of channels in one row.
  __device__ std::uint8_t& at(const Tiling& tiling, Index row) const {
    const Index place = tiling.item() & (group - 1);
    return data[(tiling.item() - place) * tiling.terms + place + row * group];
  }

  /// Takes a pack of the result before it is rounded to T.
  template <class T>
  __device__ static std::uint8_t bits_of(const Pack<Wide<T>, lanes_of<T>>& result) {
    // Half of the least subnormal is a tie, which goes to 0.
    constexpr Wide<T> rounds_to_zero = std::is_same_v<T, bfloat16>  ? 0x1p-134F
                                       : std::is_same_v<T, float16> ? 0x1p-25F
                                                                    : 0;
    unsigned bits = 0;
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < lanes_of<T>; ++lane) {
      bits |= result[lane] <= rounds_to_zero ? 0U : 1U << lane;
    }
    return static_cast<std::uint8_t>(bits);
  }

 private:
  static Index packs_in_row(const View& x) {
    return ceil_div(x.shape[1], static_cast<Index>(pack_bytes / size_of(x.dtype)));
  }
  static int group_for(const View& x) {
    return static_cast<int>(
        std::bit_ceil(static_cast<unsigned>(std::min<Index>(packs_in_row(x), 8))));
  }
};

}  // namespace lockstep::detail::cuda
