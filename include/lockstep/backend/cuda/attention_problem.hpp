#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>

#include "lockstep/backend/attention.hpp"
#include "lockstep/backend/cuda/plan_cache.hpp"

// Says which calls of attention suit cuDNN, and describes them as its plans see them.
namespace lockstep::detail::cuda {

/// The two backward passes differ in the query's gradient. One sums it with atomics. The other
/// stores the gradient of all the scores in its workspace, and so repeats bit for bit.
enum class AttentionPass : std::uint8_t { forward, repeatable_backward, atomic_backward };

/// One pass with its memory. All views have four dimensions.
struct AttentionCall {
  AttentionPass pass = AttentionPass::forward;
  AttentionInputs in{};
  View out{};
  View statistics{};  ///< Row-major [B, H, S, 1] of float: each row's log-sum-exp.
  // The rest belongs to backward. `grad` is laid out like `out`.
  View grad{};
  View dquery{};
  View dkey{};
  View dvalue{};

  bool is_forward() const { return pass == AttentionPass::forward; }
};

/// Rounds a length up for cuDNN. A plan takes a second to build, so lengths must share plans. Whole
/// tiles also avoid the NaN that some releases of cuDNN give for the last keys of a partial one.
inline Index padded_length(Index length) { return ceil_div(length, 128) * 128; }

/// Everything that a plan depends on. It is the key of the plan cache. Its lengths are padded.
struct AttentionProblem {
  using Sizes = std::array<Index, 4>;

  struct Layout {
    Sizes sizes{};
    Sizes strides{};

    static Layout row_major(const Sizes& sizes) {
      return {sizes, {sizes[1] * sizes[2] * sizes[3], sizes[2] * sizes[3], sizes[3], 1}};
    }

    /// Returns the layout in which cuDNN gets a view [batch, heads, length, size]. If the length
    /// needs padding, that is the row-major layout of a padded copy.
    static Layout of(const View& view) {
      const Sizes sizes{view.shape[0], view.shape[1], padded_length(view.shape[2]), view.shape[3]};
      if (sizes[2] != view.shape[2]) return row_major(sizes);
      // A view's stride is arbitrary where its size is 1, but cuDNN reads the layout from it.
      const Index matrix = sizes[2] * view.strides[2];
      const Index head = sizes[1] > 1 ? view.strides[1] : matrix;
      const Index sample = sizes[0] > 1 ? view.strides[0] : std::max(matrix, sizes[1] * head);
      return {sizes, {sample, head, view.strides[2], 1}};
    }

    Layout transposed() const {
      return {{sizes[0], sizes[1], sizes[3], sizes[2]},
              {strides[0], strides[1], strides[3], strides[2]}};
    }

    auto operator<=>(const Layout&) const = default;
  };

  explicit AttentionProblem(const AttentionCall& call)
      : pass(call.pass),
        dtype(call.in.query.dtype),
        query(Layout::of(call.in.query)),
        key(Layout::of(call.in.key)),
        value(Layout::of(call.in.value)),
        out(Layout::of(call.out)),
        is_causal(call.in.is_causal),
        has_dropout(call.in.dropout.has_value()),
        has_mask(call.in.mask.has_value()) {
    if (!call.is_forward()) {
      dquery = Layout::of(call.dquery);
      dkey = Layout::of(call.dkey);
      dvalue = Layout::of(call.dvalue);
    }
    const AttentionInputs& in = call.in;
    const bool sees_padding = key.sizes[2] > in.keys() && (!is_causal || in.queries() > in.keys());
    if (in.mask || sees_padding) bias = {1, 1, 1, key.sizes[2]};
    if (!in.mask) return;
    for (int d = 0; d < 3; ++d) {
      if (in.mask->shape[d] > 1 && in.mask->strides[d] != 0) bias[d] = query.sizes[d];
    }
    if (in.mask->dtype != DType::boolean && in.mask->dtype != dtype) bias_type = DType::float32;
  }

  Sizes scores() const { return {query.sizes[0], query.sizes[1], query.sizes[2], key.sizes[2]}; }
  Sizes rows() const { return {query.sizes[0], query.sizes[1], query.sizes[2], 1}; }
  bool has_bias() const { return bias[3] != 0; }

  auto operator<=>(const AttentionProblem&) const = default;

  AttentionPass pass;
  DType dtype;
  Layout query;
  Layout key;
  Layout value;
  Layout out;
  Layout dquery{};
  Layout dkey{};
  Layout dvalue{};
  /// The sizes of what is added to the scores, to apply the mask and to hide the padded keys.
  Sizes bias{};
  DType bias_type = dtype;
  bool is_causal;
  bool has_dropout;
  /// The graph does not depend on this. It is in the key so that a plan whose bias was checked only
  /// on padded keys is not used for a mask unchecked.
  bool has_mask;
};

/// Returns whether each row is dense and aligned to 16 bytes, and none repeats. cuDNN does not
/// check that itself: it crashes on a strided row, and accepts a misaligned one.
inline bool has_aligned_rows(const View& view) {
  if (view.strides[3] != 1 || repeating_dim(view) >= 0) return false;
  Index spacing = 0;
  for (int d = 0; d < 3; ++d) spacing |= view.shape[d] > 1 ? view.strides[d] : 0;
  return alignment_of(view.data, static_cast<std::size_t>(spacing) * size_of(view.dtype)) == 16;
}

/// Returns whether cuDNN is to run a pass on a GPU whose compute capability starts with `major`.
inline bool suits_cudnn(const AttentionInputs& in, AttentionPass pass, int major) {
  if (major < 8 || !is_reduced_precision(in.query.dtype) || in.dims() != 4) return false;
  // Shorter lengths would be mostly padding. This also leaves out decoding, whose keys grow with
  // every token, and would ask for one plan after another.
  if (in.heads() == 0 || in.queries() < 64 || in.keys() < 64) return false;
  // A kernel may scale the scores after it has found their maximum or hidden some, which is right
  // only for a positive factor. The check of a plan would not show that.
  if (!(static_cast<float>(in.scale) > 0)) return false;
  const Index size = in.query.shape[3];
  const Index most = major == 9 ? 256 : 128;
  if (size == 0 || size % 8 != 0 || size > most || in.value.shape[3] != size) return false;
  for (const View* view : {&in.query, &in.key, &in.value}) {
    if (!has_aligned_rows(*view) || extent_bytes(*view) > INT32_MAX) return false;
  }
  // NVIDIA's own front end calls explicit dropout masks unsupported from 10.0 on, and needs an
  // engine with special settings to repeat on the data-centre cards of that generation.
  if (in.dropout && (major >= 10 || in.dropout->shift <= 0)) return false;
  const bool stores_scores = pass == AttentionPass::repeatable_backward;
  if (stores_scores && (major == 10 || major == 11)) return false;
  // The dropout mask, the workspace of the repeatable backward and a full mask each have an element
  // for every score. Each is limited to 2^30 elements, which is 2 GiB in a 16-bit type.
  const Index rows = in.heads() * padded_length(in.queries());
  const bool has_many_scores = rows > (Index{1} << 30) / padded_length(in.keys());
  const bool masks_each_score = in.mask && in.mask->numel() > Index{1} << 30;
  return !masks_each_score && (!has_many_scores || (!stores_scores && !in.dropout));
}

}  // namespace lockstep::detail::cuda
