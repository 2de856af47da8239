#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>

#include "lockstep/nn/linear.hpp"

namespace lockstep {
namespace nn {

/// The options with which a `MultiheadAttention` is made.
struct MultiheadAttentionOptions {
  double dropout = 0;                  ///< Applies to the attention weights, in training only.
  bool bias = true;                    ///< Whether the projections have biases.
  bool add_bias_kv = false;            ///< Appends a learned key and value to every sequence.
  bool add_zero_attn = false;          ///< Appends a key and a value of zeros.
  std::optional<std::int64_t> kdim{};  ///< The key's features, if they are not `embed_dim`.
  std::optional<std::int64_t> vdim{};  ///< The value's features, likewise.
  bool batch_first = false;  ///< Puts the batch before the length, in the inputs and the output.
};

/// The options of a call of `MultiheadAttention`. A mask of `bool` is true where a key is hidden,
/// which is the opposite of a mask for `scaled_dot_product_attention`. A real one is added to the
/// scores.
struct MultiheadAttentionCallOptions {
  AnyTensor key_padding_mask{};  ///< [batch, keys], even without `batch_first`.
  /// Without the weights, the fused kernels run, and memory is linear in the lengths.
  bool need_weights = true;
  AnyTensor attn_mask{};             ///< [queries, keys] or [batch * heads, queries, keys].
  bool average_attn_weights = true;  ///< Returns the mean of the heads' weights.
  bool is_causal = false;  ///< Query i sees only the keys up to i. It needs no `attn_mask`.
};

}  // namespace nn

namespace detail {

/// The parameters before the output's projection. Either `packed` is defined, or the next three.
struct MultiheadWeights {
  Var packed;
  Var query;
  Var key;
  Var value;
  Var bias;
  Var bias_k;
  Var bias_v;
};

struct AttendedHeads {
  Var values;  ///< Has the query's shape.
  Var weights;
};

/// Checks the constructor's arguments, and returns `features`.
std::int64_t checked_embed_dim(std::int64_t features, std::int64_t heads,
                               const nn::MultiheadAttentionOptions& options);

AttendedHeads attend_with_heads(const MultiheadWeights& weights, std::int64_t heads,
                                const nn::MultiheadAttentionOptions& options, bool is_training,
                                const Var& query, const Var& key, const Var& value,
                                const nn::MultiheadAttentionCallOptions& call);

/// Returns [size, size] with minus infinity above the diagonal, and zeros elsewhere.
Var subsequent_mask(std::int64_t size, DType dtype, Device device);

}  // namespace detail

namespace nn {

/// Projects a query, a key and a value, attends with `heads` heads, and projects the result.
/// `heads` must divide `features`.
///
/// The query, key and value are [length, batch, features], or [batch, length, features] with
/// `batch_first`, or all have no batch. The results are the output, shaped as the query, and the
/// weights. Those are [batch, queries, keys], or [batch, heads, queries, keys] unless averaged, and
/// undefined unless needed. A query that sees no key has weights of zero.
///
/// Sharding rule: per sample, and a split of any dimension but the batch is an error. So without
/// `batch_first`, give the wrapper `.dim = 1`. See docs/transformer-layers.md.
template <Floating T = float>
struct MultiheadAttention {
  /// The output and the attention weights.
  using Result = std::tuple<Tensor<T>, Tensor<T>>;

  MultiheadAttention(std::int64_t features, std::int64_t heads,
                     const MultiheadAttentionOptions& settings = {})
      : embed_dim(features),
        num_heads(heads),
        options(settings),
        out_proj(detail::checked_embed_dim(features, heads, settings), features,
                 LinearOptions{settings.bias}) {
    const auto projection = [](std::int64_t outputs, std::int64_t inputs) {
      return init::xavier_uniform_(empty<T>({outputs, inputs}));
    };
    const std::int64_t key_features = options.kdim.value_or(features);
    const std::int64_t value_features = options.vdim.value_or(features);
    if (key_features == features && value_features == features) {
      in_proj_weight = projection(3 * features, features);
    } else {
      q_proj_weight = projection(features, features);
      k_proj_weight = projection(features, key_features);
      v_proj_weight = projection(features, value_features);
    }
    if (options.bias) {
      in_proj_bias = zeros<T>(3 * features);
      init::zeros_(out_proj.bias);
    }
    if (options.add_bias_kv) {
      bias_k = init::xavier_normal_(empty<T>({1, 1, features}));
      bias_v = init::xavier_normal_(empty<T>({1, 1, features}));
    }
  }

  Result forward(const Tensor<T>& query, const Tensor<T>& key, const Tensor<T>& value,
                 const MultiheadAttentionCallOptions& call = {}) const {
    using detail::typed, detail::var;
    const detail::MultiheadWeights weights{
        var(in_proj_weight), var(q_proj_weight), var(k_proj_weight), var(v_proj_weight),
        var(in_proj_bias),   var(bias_k),        var(bias_v)};
    const detail::AttendedHeads heads = detail::attend_with_heads(
        weights, num_heads, options, is_training(), var(query), var(key), var(value), call);
    return {out_proj(typed<T>(heads.values)), typed<T>(heads.weights)};
  }
  /// Takes the call's options by position.
  template <TensorLike Mask, class... Rest>
  Result forward(const Tensor<T>& query, const Tensor<T>& key, const Tensor<T>& value,
                 const Mask& key_padding_mask, const Rest&... rest) const {
    return forward(query, key, value, MultiheadAttentionCallOptions{key_padding_mask, rest...});
  }

  std::string extra_repr() const {
    using detail::setting;
    return detail::concat(embed_dim, ", ", num_heads, setting("dropout", options.dropout, 0),
                          setting("bias", options.bias, true),
                          setting("add_bias_kv", options.add_bias_kv, false),
                          setting("add_zero_attn", options.add_zero_attn, false),
                          setting("kdim", options.kdim.value_or(embed_dim), embed_dim),
                          setting("vdim", options.vdim.value_or(embed_dim), embed_dim),
                          setting("batch_first", options.batch_first, false));
  }

  std::int64_t embed_dim;             ///< The features of the query and of the output.
  std::int64_t num_heads;             ///< The number of heads.
  MultiheadAttentionOptions options;  ///< As given to the constructor.
  Parameter<T> in_proj_weight;  ///< [3 * embed_dim, embed_dim], unless `kdim` or `vdim` differs.
  /// If one does, `q_proj_weight`, `k_proj_weight` and `v_proj_weight` take its place. They are
  /// [embed_dim, embed_dim], [embed_dim, kdim] and [embed_dim, vdim].
  Parameter<T> q_proj_weight;
  Parameter<T> k_proj_weight;
  Parameter<T> v_proj_weight;
  Parameter<T> in_proj_bias;  ///< [3 * embed_dim], or undefined without `bias`.
  /// `bias_k` and `bias_v` are [1, 1, embed_dim], or undefined without `add_bias_kv`.
  Parameter<T> bias_k;
  Parameter<T> bias_v;
  Linear<T> out_proj;  ///< Projects the joined heads to the output.
  LOCKSTEP_MODULE(in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight, in_proj_bias, bias_k,
                  bias_v, out_proj)

  /// Lets the options be written in braces.
  Result operator()(const Tensor<T>& query, const Tensor<T>& key, const Tensor<T>& value,
                    const MultiheadAttentionCallOptions& call) const {
    return detail::call_forward(*this, query, key, value, call);
  }
};

}  // namespace nn
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/attention-inl.hpp"
#endif
