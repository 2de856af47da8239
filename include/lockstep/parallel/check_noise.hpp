#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "lockstep/autograd/var.hpp"
#include "lockstep/parallel/check_distance.hpp"

namespace lockstep::detail {

/// Disturbs the roundings of a run on one device.
///
/// No formula says how far another order of summation may move a network's gradient: sums cancel,
/// and a ReLU or a maximum near a tie takes the other branch. So the check measures it, by moving
/// each computed element a little more than rounding would. The runs come in pairs with opposite
/// moves, so that one of the two tips a tie whichever way it leans.
class RoundingNoise {
 public:
  /// Runs 2n and 2n + 1 are a pair.
  explicit RoundingNoise(int run) : seed_(run / 2), direction_(run % 2 == 0 ? 1 : -1) {}

  /// Whether an operation only copies or picks elements. Its result must stay equal to them, as in
  /// `x == max(x)`.
  static bool is_exact(std::string_view operation) {
    constexpr std::string_view names[] = {"abs",
                                          "adaptive_max_pool1d",
                                          "adaptive_max_pool2d",
                                          "adaptive_max_pool3d",
                                          "all_gather",
                                          "amax",
                                          "amin",
                                          "cast",
                                          "cat",
                                          "clamp",
                                          "clone",
                                          "contiguous",
                                          "diag",
                                          "embedding",
                                          "flatten",
                                          "flip",
                                          "gather",
                                          "index",
                                          "index_select",
                                          "masked_fill",
                                          "masked_select",
                                          "max",
                                          "max_pool1d",
                                          "max_pool2d",
                                          "max_pool3d",
                                          "maximum",
                                          "min",
                                          "minimum",
                                          "nan_to_num",
                                          "own_rows",
                                          "pad",
                                          "pad_sequence",
                                          "pixel_shuffle",
                                          "pixel_unshuffle",
                                          "relu",
                                          "relu6",
                                          "repeat",
                                          "repeat_interleave",
                                          "reshape",
                                          "roll",
                                          "scatter",
                                          "sign",
                                          "sort",
                                          "stack",
                                          "to",
                                          "topk",
                                          "tril",
                                          "triu",
                                          "where"};
    return std::ranges::find(names, operation) != std::end(names);
  }

  /// Gives `x` new memory, with its real elements moved. Small whole numbers stay, since they are
  /// exact on any split, and may be used as indices.
  void disturb(const Var& x) {
    if (!is_floating(x.dtype()) || x.numel() == 0) return;
    const double epsilon = epsilon_of(x.dtype());
    const double step = direction_ * epsilon * (is_reduced_precision(x.dtype()) ? 0.75 : 64);
    const Shape strides = row_major_strides(x.shape());
    const Array values = converted(x.array(), strides, wide(x.dtype()));
    const Array moved = empty_array_like(values, values.dtype);
    moved.queue().random(
        moved, Draw{.shift = 1 - step, .scale = 2 * step, .seed = seed_, .count = draws_++});
    const Array inexact = empty_array_like(values, values.dtype);
    if (has_short_range(x.dtype())) {
      // Subnormals are common in such a type, and are as far apart as its least normal numbers.
      map_into<math::Abs>(inexact, values);
      map_into<math::Maximum>(inexact, inexact, Scalar(least_normal(x.dtype())));
      map_into<math::Sub>(moved, moved, Scalar(1));
      map_into<math::Mul>(moved, moved, inexact);
      map_into<math::Add>(moved, moved, values);
    } else {
      map_into<math::Mul>(moved, moved, values);
    }

    const Scalar small(1 / (8 * epsilon));
    map_into<math::Minimum>(inexact, values, small);
    map_into<math::Maximum>(inexact, inexact, Scalar(-small.as<double>()));
    copy_array(inexact, converted(inexact, strides, DType::int64));
    map_into<math::Sub>(inexact, inexact, values);
    map_into<math::Where>(moved, inexact, moved, values);
    x->array = converted(moved, dense_strides_like(x.array()), x.dtype());
  }

 private:
  std::uint64_t seed_;
  double direction_;
  std::uint64_t draws_ = 0;
};

}  // namespace lockstep::detail
