#pragma once

#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/nn/attention.hpp"
#include "lockstep/nn/attention_masks.hpp"
#include "lockstep/ops/attention.hpp"
#include "lockstep/ops/dropout.hpp"
#include "lockstep/ops/matmul.hpp"
#include "lockstep/ops/slicing.hpp"
#include "lockstep/ops/statistics.hpp"
#include "lockstep/sharding/attention.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::int64_t checked_embed_dim(std::int64_t features, std::int64_t heads,
                                               const nn::MultiheadAttentionOptions& options) {
  check_layer_size(multihead_name, "embed_dim", features, 1);
  check_layer_size(multihead_name, "num_heads", heads, 1);
  check_layer_size(multihead_name, "kdim", options.kdim.value_or(features));
  check_layer_size(multihead_name, "vdim", options.vdim.value_or(features));
  if (features % heads != 0) {
    fail<ShapeError>(multihead_name, ": embed_dim is ", features, " and num_heads is ", heads,
                     "; the number of heads must divide embed_dim");
  }
  if (!(options.dropout >= 0 && options.dropout <= 1)) {
    fail(multihead_name, ": dropout is ", options.dropout, "; give a probability from 0 to 1");
  }
  return features;
}

/// Checks the query, key and value, whose batch is `batch_dim`, or which have none if that is -1.
inline void check_multihead_inputs(const MultiheadWeights& w, int batch_dim, const Var& query,
                                   const Var& key, const Var& value) {
  const char* cure = batch_dim < 0 ? "give it a dimension for the batch, or apply all_gather first "
                                     "if the samples are meant to attend to each other"
                                   : batch_first_cure;
  const auto features = [&](const Var& own) { return (own.defined() ? own : w.packed).shape()[1]; };
  bool fits = (query.dims() == 2 || query.dims() == 3) && key.dims() == query.dims() &&
              value.dims() == query.dims();
  if (fits) {
    check_split_along_batch(multihead_name, "the query", query, batch_dim, cure);
    check_split_along_batch(multihead_name, "the key", key, batch_dim, cure);
    check_split_along_batch(multihead_name, "the value", value, batch_dim, cure);
  }
  fits =
      fits && query.shape().back() == features(w.query) && key.shape().back() == features(w.key) &&
      value.shape().back() == features(w.value) && key.shape()[0] == value.shape()[0] &&
      (batch_dim < 0 ||
       (key.shape()[1] == value.shape()[1] && query.shape()[batch_dim] == key.shape()[batch_dim]));
  if (fits) return;
  fail<ShapeError>(multihead_name, ": the query has shape ", query.shape(), ", the key ",
                   key.shape(), " and the value ", value.shape(), "; give each as ",
                   batch_dim == 0   ? "[batch, length, features]"
                   : batch_dim == 1 ? "[length, batch, features]"
                                    : "[length, features], or with a batch",
                   ", with ", features(w.query), ", ", features(w.key), " and ", features(w.value),
                   " features, one batch size, and one length for the key and the value");
}

/// Returns the projected query, key and value. Neighbours that are one tensor share one product.
inline std::vector<Var> project_inputs(const MultiheadWeights& w, const Var& query, const Var& key,
                                       const Var& value) {
  const Var* inputs[] = {&query, &key, &value};
  const Var* separate[] = {&w.query, &w.key, &w.value};
  const std::int64_t features = query.shape().back();
  std::vector<Var> projected;
  for (int first = 0, count = 1; first < 3; first += count) {
    for (count = 1; w.packed.defined() && first + count < 3; ++count) {
      if (inputs[first + count]->identity() != inputs[first]->identity()) break;
    }
    const auto part = [&](const Var& all) {
      return count == 3 || !all.defined() ? all
                                          : narrow(all, 0, first * features, count * features);
    };
    const Var y = linear(*inputs[first], w.packed.defined() ? part(w.packed) : *separate[first],
                         part(w.bias));
    for (int i = 0; i < count; ++i)
      projected.push_back(count == 1 ? y : narrow(y, -1, i * features, features));
  }
  return projected;
}

/// Appends one entry along `dim`, which does not hold the rows. It is `learned`, or else zeros.
inline Var with_extra_entry(const Var& x, int dim, const Var& learned = {}) {
  const std::int64_t length = x.shape()[dim];
  const Var longer = with_sharding(padded_with_zeros(x, dim, 0, length + 1), kept_sharding(x));
  if (!learned.defined()) return longer;
  const Var entry = reshape(learned, Shape{x.shape()[dim - 1], 1, x.shape().back()});
  return add(longer, padded_with_zeros(entry, 1, length, length + 1));
}

/// Computes attention from the stored weights, which it also returns.
inline AttendedHeads attend_explicitly(const Var& q, const Var& k, const Var& v, const Var& mask,
                                       double p) {
  Shape shape = q.shape();
  shape[q.dims() - 1] = k.shape()[k.dims() - 2];
  Sharding sharding = attention_sharding(multihead_name, shape, q, k, v, mask, false);
  if (p > 0) sharding = sharding_of_draw(multihead_name, {q.array(), sharding});
  const Composite composite(multihead_name);
  const double scale = 1 / std::sqrt(static_cast<double>(q.shape().back()));
  const Var scores = matmul(mul(widened(q), scale), transpose(widened(k), -1, -2));
  const Var weights =
      dropout(with_sharding(cast(softmax_of_visible(scores, mask), q.dtype()), sharding), p);
  return {with_sharding(matmul(weights, v), sharding), with_sharding(weights, sharding)};
}

LOCKSTEP_INLINE AttendedHeads attend_with_heads(const MultiheadWeights& weights, std::int64_t heads,
                                                const nn::MultiheadAttentionOptions& options,
                                                bool is_training, const Var& query, const Var& key,
                                                const Var& value,
                                                const nn::MultiheadAttentionCallOptions& call) {
  const int batch_dim = query.dims() != 3 ? -1 : options.batch_first ? 0 : 1;
  check_same_device(multihead_name,
                    {{"query", query},
                     {"key", key},
                     {"value", value},
                     {"the weight", weights.packed.defined() ? weights.packed : weights.query},
                     {"key_padding_mask", var(call.key_padding_mask)},
                     {"attn_mask", var(call.attn_mask)}});
  check_multihead_inputs(weights, batch_dim, query, key, value);

  // The heads are views of the projections, as [batch, heads, length, size].
  const Shape to_heads = batch_dim < 0    ? Shape{1, 0, 2}
                         : batch_dim == 0 ? Shape{0, 2, 1, 3}
                                          : Shape{1, 2, 0, 3};
  const Shape from_heads = batch_dim == 1 ? Shape{2, 0, 1, 3} : to_heads;
  std::vector<Var> projected = project_inputs(weights, query, key, value);
  for (Var& x : projected) {
    Shape shape = x.shape();
    shape[x.dims() - 1] = heads;
    shape.push_back(x.shape().back() / heads);
    x = permute(reshaped(multihead_name, x, shape, kept_sharding(x)), to_heads);
  }
  const Var& q = projected[0];
  Var& k = projected[1];
  Var& v = projected[2];
  const int length_dim = q.dims() - 2;
  Shape scores = q.shape();
  scores[length_dim + 1] = k.shape()[length_dim];

  const Var padding = padding_mask_for(scores, var(call.key_padding_mask));
  Var mask = both_masks(padding, attention_mask_for(scores, var(call.attn_mask)));
  // Every query sees the appended keys, so the kernels' own causal mask does not serve with them.
  const bool is_causal_in_kernel =
      call.is_causal && !call.need_weights && !weights.bias_k.defined() && !options.add_zero_attn;
  if (call.is_causal && !is_causal_in_kernel)
    mask = both_masks(mask, later_keys(scores[length_dim], scores.back(), q.device()));
  const auto append = [&](const Var& extra_key, const Var& extra_value) {
    k = with_extra_entry(k, length_dim, extra_key);
    v = with_extra_entry(v, length_dim, extra_value);
    if (mask.defined()) mask = with_extra_entry(mask, mask.dims() - 1);
  };
  if (weights.bias_k.defined()) append(weights.bias_k, weights.bias_v);
  if (options.add_zero_attn) append({}, {});

  const double p = is_training ? options.dropout : 0;
  AttendedHeads result;
  if (call.need_weights) {
    result = attend_explicitly(q, k, v, mask, p);
    if (call.average_attn_weights) result.weights = mean(result.weights, Shape(length_dim - 1));
  } else {
    AttentionOptions fused{.dropout_p = p, .is_causal = is_causal_in_kernel};
    const bool is_bool = mask.defined() && mask.dtype() == DType::boolean;
    mutable_var(fused.attn_mask) = is_bool ? logical_not(mask) : mask;
    result.values = scaled_dot_product_attention(q, k, v, fused);
  }
  const Var joined = permute(result.values, from_heads);
  result.values = reshaped(multihead_name, joined, query.shape(), kept_sharding(joined));
  return result;
}

LOCKSTEP_INLINE Var subsequent_mask(std::int64_t size, DType dtype, Device device) {
  const char* name = "generate_square_subsequent_mask";
  check_layer_size(name, "the size", size);
  const Sharding sharding = constant_sharding(name, static_cast<std::uint64_t>(size), false);
  const Composite composite(name);
  const Var zero(full_array({}, 0, dtype, device));
  return with_sharding(both_masks(later_keys(size, size, device), zero), sharding);
}

}  // namespace lockstep::detail
