#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/backend/math/random.hpp"
#include "lockstep/core/view.hpp"

// The arguments of attention, which its tiled form (tiled_attention.hpp) and its fused kernels
// share, so that either can stand in for the other or check it.
namespace lockstep::detail {

/// All views have the same number of dimensions, which is at least four, and any strides. The
/// query, key and value have one real type T, and the same sizes before their heads.
///
/// The scores are `scale * query * key^T`, after masking. The weights are their softmax over the
/// keys, or zeros in a row that the mask hides entirely. The result is `weights * value`.
struct AttentionInputs {
  View query{};  ///< [..., H, S, D].
  View key{};    ///< [..., G, T, D], where each head serves H / G neighbouring query heads.
  View value{};  ///< [..., G, T, E].
  /// Each size is 1 or that of the scores. A mask of any real type is added to the scores, and one
  /// of bool hides those where it is false.
  std::optional<View> mask{};
  /// Gives the factor of each weight, by its row-major position: 0, or the draw's `scale`. Its runs
  /// consist of whole matrices. `Kernels::random` turns it into an explicit mask.
  std::optional<Draw> dropout{};
  double scale = 1;
  bool is_causal = false;  ///< Query i then sees the keys up to i, whatever S and T are.

  int dims() const { return query.dims(); }
  std::int64_t queries() const { return query.shape[dims() - 2]; }
  std::int64_t keys() const { return key.shape[dims() - 2]; }
  /// Counts the query heads of all samples.
  std::int64_t heads() const { return query.shape.product(0, dims() - 2); }
  std::int64_t key_heads() const { return key.shape.product(0, dims() - 2); }

  /// Returns [..., H, S, T].
  Shape scores_shape() const {
    Shape shape = query.shape;
    shape[dims() - 1] = keys();
    return shape;
  }

  /// Returns the part of `dropout` that starts at one of the `heads()`, as a single run.
  Draw dropout_from(std::int64_t head) const {
    Draw draw = dropout.value_or(Draw{});
    const std::int64_t index = head * queries() * keys();
    draw.run_offset += index + index / draw.run_length * (draw.whole_run_length - draw.run_length);
    draw.run_length = draw.whole_run_length = 1;
    return draw;
  }
};

/// The memory for the gradients that are wanted. Each has the shape of its input. The first three
/// are of T, have a last stride of 1, and may interleave. The mask's is row-major, of Wide<T>.
struct AttentionGradients {
  std::optional<View> query{};
  std::optional<View> key{};
  std::optional<View> value{};
  std::optional<View> mask{};
};

}  // namespace lockstep::detail
