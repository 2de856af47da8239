#pragma once

#include <optional>

#include "lockstep/ops/operands.hpp"

namespace lockstep {

/// The options of `scaled_dot_product_attention`.
struct AttentionOptions {
  /// Broadcasts to the scores, [..., heads, queries, keys]. A mask of `bool` is true where a query
  /// sees a key. A real one is added to the scores, and may require a gradient.
  AnyTensor attn_mask{};
  /// The probability of dropping each weight. It applies in evaluation too, so pass 0 there.
  double dropout_p = 0;
  /// Query i sees only the keys up to i, of those that the mask leaves. The count starts at the
  /// first key, so queries that follow a cache of earlier keys need a mask in place of this.
  bool is_causal = false;
  /// Multiplies the scores. The default is 1 / sqrt(size), with the last size of the query.
  std::optional<double> scale{};
  /// Lets the key and the value have fewer heads, each of which serves neighbouring query heads.
  bool enable_gqa = false;
};

namespace detail {

/// Runs the device's fused kernel if that accepts the arguments, and otherwise the tiled form.
Var scaled_dot_product_attention(const Var& query, const Var& key, const Var& value,
                                 const AttentionOptions& options);

}  // namespace detail

/// Returns `softmax(scale * query * key^T + mask) * value`, for a query [..., queries, size], a key
/// [..., keys, size] and a value [..., keys, value size], whose leading dimensions broadcast. A
/// query from which the mask hides every key gets zeros. Memory is linear in the lengths, except in
/// a backward with `create_graph`. The result's dimensions lie in memory as the query's do. See
/// docs/attention.md.
///
/// Sharding rule: per sample, with the rows in any dimension before the last two. Dropout is one
/// device's.
/// ```cpp
/// auto heads = ls::randn({8, 4, 100, 64});
/// auto attended = scaled_dot_product_attention(heads, heads, heads, {.is_causal = true});
/// ```
template <class... T>
Tensor<T...> scaled_dot_product_attention(const Tensor<T...>& query, const Tensor<T...>& key,
                                          const Tensor<T...>& value,
                                          const AttentionOptions& options = {}) {
  using detail::var;
  detail::require_real<T...>();
  return detail::typed<T...>(
      detail::scaled_dot_product_attention(var(query), var(key), var(value), options));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/attention-inl.hpp"
#endif
