#pragma once

#include <cstdint>
#include <limits>

#include "lockstep/nn/batch_dim.hpp"
#include "lockstep/ops/activations.hpp"
#include "lockstep/ops/extrema.hpp"
#include "lockstep/ops/reshape.hpp"
#include "lockstep/ops/triangle.hpp"

// The masks of `MultiheadAttention`. A mask of bool is true where a key is hidden, a real one is
// added to the scores, and an undefined one hides nothing. The scores are [batch, heads, queries,
// keys], or have no batch.
namespace lockstep::detail {

inline constexpr const char* multihead_name = "MultiheadAttention";
inline constexpr double hidden_score = -std::numeric_limits<double>::infinity();

inline void check_mask_type(const char* what, const Var& mask) {
  if (mask.dtype() == DType::boolean || is_floating(mask.dtype())) return;
  fail(multihead_name, ": ", what, " holds ", mask.dtype(),
       "; give bool, which is true where a key is hidden, as from mask == 0, or reals to add to "
       "the scores");
}

/// Checks a `key_padding_mask`, and makes it broadcast to the scores.
inline Var padding_mask_for(const Shape& scores, const Var& mask) {
  if (!mask.defined()) return {};
  const bool has_batch = scores.dims() == 4;
  check_mask_type("key_padding_mask", mask);
  check_split_along_batch(multihead_name, "key_padding_mask", mask, has_batch ? 0 : -1,
                          "pass it to the wrapper as along(0, mask)");
  const Shape expected = has_batch ? Shape{scores[0], scores[3]} : Shape(scores[2]);
  if (mask.shape() != expected) {
    fail<ShapeError>(multihead_name, ": key_padding_mask has shape ", mask.shape(), "; it must be ",
                     expected, ", with the keys last, even without batch_first");
  }
  return has_batch ? unsqueeze(unsqueeze(mask, 1), 1) : mask;
}

/// Does the same for an `attn_mask`.
inline Var attention_mask_for(const Shape& scores, const Var& mask) {
  if (!mask.defined()) return {};
  const int queries = scores.dims() - 2;
  check_mask_type("attn_mask", mask);
  check_split_along_batch(multihead_name, "attn_mask", mask,
                          mask.dims() == 3 && queries == 2 ? 0 : -1,
                          "pass it to the wrapper as whole(mask), or make it in forward");
  const Shape shared{scores[queries], scores.back()};
  const Shape each{scores.product(0, queries), scores[queries], scores.back()};
  if (mask.shape() == shared) return mask;
  if (mask.shape() == each) return reshape(mask, scores);
  fail<ShapeError>(multihead_name, ": attn_mask has shape ", mask.shape(), "; it must be ", shared,
                   " for the queries and keys, or ", each, " with one for each sample and head");
}

/// Returns a mask that hides from query i the keys after i.
inline Var later_keys(std::int64_t queries, std::int64_t keys, Device device) {
  const Composite composite(multihead_name);
  const Var all(full_array({queries, keys}, 1, DType::boolean, device));
  return triangle(multihead_name, all, 1, false);
}

/// Returns a mask that hides what either does. It is bool if both are.
inline Var both_masks(const Var& a, const Var& b) {
  if (!a.defined() || !b.defined()) return a.defined() ? a : b;
  if (a.dtype() == DType::boolean) {
    return b.dtype() == DType::boolean ? logical_or(a, b) : where(a, hidden_score, b);
  }
  if (b.dtype() == DType::boolean) return where(b, hidden_score, a);
  const DType dtype = b.dtype() == DType::float64 ? b.dtype() : wide(a.dtype());
  return add(cast(a, dtype), cast(b, dtype));
}

/// Returns the softmax over the keys that the mask leaves, as a step of a composite operation.
inline Var softmax_of_visible(const Var& scores, const Var& mask) {
  if (!mask.defined() || scores.numel() == 0) return softmax(scores, -1);
  const Var zero(full_array({}, 0, scores.dtype(), scores.device()));
  const Var offsets = cast(both_masks(mask, zero), scores.dtype());
  const Var sees_none =
      eq(extreme(multihead_name, detach(offsets), {-1}, true, true), hidden_score);
  return where(sees_none, 0, softmax(add(scores, where(sees_none, 0, offsets)), -1));
}

}  // namespace lockstep::detail
