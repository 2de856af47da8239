#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <tuple>

#include "lockstep/nn/activations.hpp"
#include "lockstep/nn/attention.hpp"
#include "lockstep/nn/sample_norms.hpp"

// The layers of a transformer. Their inputs and masks are those of `MultiheadAttention`, and a call
// takes its options in braces, or by position.
namespace lockstep {
namespace nn {

/// The options with which a `TransformerEncoderLayer` or a `TransformerDecoderLayer` is made.
struct TransformerLayerOptions {
  std::int64_t dim_feedforward = 2048;  ///< The features inside the feed-forward network.
  /// Applies in training to the attention weights, after the activation, and to each branch's
  /// output.
  double dropout = 0.1;
  /// Or "gelu". For any other, assign a function to the layer's `activation`.
  std::string activation = "relu";
  double layer_norm_eps = 1e-5;  ///< The `eps` of the norms.
  bool batch_first = false;  ///< Puts the batch before the length, in the inputs and the output.
  bool norm_first = false;   ///< Normalises each branch's input, and not the sum after it.
  bool bias = true;          ///< Whether the linear layers and the norms have biases.
};

/// The options of a call of `TransformerEncoderLayer`, in braces or by position. The masks are as
/// in `MultiheadAttentionCallOptions`.
struct TransformerEncoderLayerCallOptions {
  AnyTensor src_mask{};              ///< [length, length] or [batch * heads, length, length].
  AnyTensor src_key_padding_mask{};  ///< [batch, length], even without `batch_first`.
  /// Position i sees only those up to i. Unlike in PyTorch, it needs no mask.
  bool is_causal = false;
};

/// The options of a call of a decoder, or of one of its layers. They go in braces or by position,
/// and the masks are as in `MultiheadAttentionCallOptions`.
struct TransformerDecoderCallOptions {
  AnyTensor tgt_mask{};     ///< The `attn_mask` of the self-attention.
  AnyTensor memory_mask{};  ///< The `attn_mask` of the attention to `memory`.
  /// `tgt_key_padding_mask` and `memory_key_padding_mask` are the `key_padding_mask` of those two.
  AnyTensor tgt_key_padding_mask{};
  AnyTensor memory_key_padding_mask{};
  /// `tgt_is_causal` and `memory_is_causal` are their `is_causal`.
  bool tgt_is_causal = false;
  bool memory_is_causal = false;
};

}  // namespace nn

namespace detail {

/// Has what the encoder's and the decoder's layers have in common.
template <Floating T>
struct TransformerLayer {
  TransformerLayer(const char* name, std::int64_t features, std::int64_t heads,
                   const nn::TransformerLayerOptions& settings)
      : self_attn(features, heads,
                  nn::MultiheadAttentionOptions{.dropout = settings.dropout,
                                                .bias = settings.bias,
                                                .batch_first = settings.batch_first}),
        linear1(features, settings.dim_feedforward, nn::LinearOptions{settings.bias}),
        dropout{settings.dropout},
        linear2(settings.dim_feedforward, features, nn::LinearOptions{settings.bias}),
        norm1(features, nn::LayerNormOptions{settings.layer_norm_eps, true, settings.bias}),
        norm2(features, norm1.options),
        dropout1(dropout),
        dropout2(dropout),
        norm_first(settings.norm_first) {
    if (settings.activation == "relu")
      activation = [](const Tensor<T>& x) { return lockstep::relu(x); };
    if (settings.activation == "gelu")
      activation = [](const Tensor<T>& x) { return lockstep::gelu(x); };
    if (activation) return;
    fail(name, ": there is no activation '", settings.activation,
         "'; use relu or gelu, or assign a function to the layer's activation");
  }

  std::string extra_repr() const { return norm_first ? "norm_first=true" : ""; }

  nn::MultiheadAttention<T> self_attn;  ///< The attention of the input to itself.
  /// `linear1`, `dropout` and `linear2` are the feed-forward network.
  nn::Linear<T> linear1;
  nn::Dropout dropout;
  nn::Linear<T> linear2;
  /// `norm1` and `norm2` are the norms of the first and the second branch.
  nn::LayerNorm<T> norm1;
  nn::LayerNorm<T> norm2;
  /// `dropout1` and `dropout2` apply to those branches' outputs.
  nn::Dropout dropout1;
  nn::Dropout dropout2;
  bool norm_first;  ///< As in the options.
  /// Follows `linear1`. Any function may be assigned. It is no child of the layer, so a module with
  /// parameters or dropout does not belong here: it would not be trained, saved or reached by
  /// `eval()`.
  std::function<Tensor<T>(const Tensor<T>&)> activation;

 protected:
  /// Adds the attention of `x` to `memory`, or to itself if that is null.
  Tensor<T> add_attention(const Tensor<T>& x, const Tensor<T>* memory,
                          const nn::MultiheadAttention<T>& attention, const nn::LayerNorm<T>& norm,
                          const nn::Dropout& drop, const AnyTensor& mask, const AnyTensor& padding,
                          bool is_causal) const {
    const Tensor<T> query = norm_first ? norm(x) : x;
    const Tensor<T>& keys = memory != nullptr ? *memory : query;
    const nn::MultiheadAttentionCallOptions call{padding, false, mask, false, is_causal};
    const Tensor<T> y = x + drop(std::get<0>(attention(query, keys, keys, call)));
    return norm_first ? y : norm(y);
  }

  Tensor<T> add_feedforward(const Tensor<T>& x, const nn::LayerNorm<T>& norm,
                            const nn::Dropout& drop) const {
    const Tensor<T> y = x + drop(linear2(dropout(activation(linear1(norm_first ? norm(x) : x)))));
    return norm_first ? y : norm(y);
  }
};

}  // namespace detail

namespace nn {

/// Self-attention and then a feed-forward network, each with a residual connection and a norm. The
/// output has the input's shape, with `d_model` features. Inputs and sharding are as in
/// `MultiheadAttention`.
template <Floating T = float>
struct TransformerEncoderLayer : detail::TransformerLayer<T> {
  TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                          const TransformerLayerOptions& settings = {})
      : detail::TransformerLayer<T>("TransformerEncoderLayer", d_model, nhead, settings) {}

  Tensor<T> forward(const Tensor<T>& src,
                    const TransformerEncoderLayerCallOptions& call = {}) const {
    const Tensor<T> x =
        this->add_attention(src, nullptr, this->self_attn, this->norm1, this->dropout1,
                            call.src_mask, call.src_key_padding_mask, call.is_causal);
    return this->add_feedforward(x, this->norm2, this->dropout2);
  }
  template <TensorLike Mask, class... Rest>
  Tensor<T> forward(const Tensor<T>& src, const Mask& src_mask, const Rest&... rest) const {
    return forward(src, TransformerEncoderLayerCallOptions{src_mask, rest...});
  }

  void lockstep_list(detail::Inventory& inventory, const std::string& prefix) {
    inventory.add_members(prefix,
                          "self_attn, linear1, dropout, linear2, norm1, norm2, dropout1, dropout2",
                          this->self_attn, this->linear1, this->dropout, this->linear2, this->norm1,
                          this->norm2, this->dropout1, this->dropout2);
  }
  detail::Listed<Parameter<T>> lockstep_listed() const { return {}; }
  LOCKSTEP_DETAIL_MODULE_INTERFACE

  Tensor<T> operator()(const Tensor<T>& src, const TransformerEncoderLayerCallOptions& call) const {
    return detail::call_forward(*this, src, call);
  }
};

/// Has attention to `memory`, which is the encoder's output, between the two parts of an encoder's
/// layer. The output has the shape of `tgt`.
template <Floating T = float>
struct TransformerDecoderLayer : detail::TransformerLayer<T> {
  TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead,
                          const TransformerLayerOptions& settings = {})
      : detail::TransformerLayer<T>("TransformerDecoderLayer", d_model, nhead, settings),
        multihead_attn(d_model, nhead, this->self_attn.options),
        norm3(d_model, this->norm1.options),
        dropout3(this->dropout) {}

  Tensor<T> forward(const Tensor<T>& tgt, const Tensor<T>& memory,
                    const TransformerDecoderCallOptions& call = {}) const {
    Tensor<T> x = this->add_attention(tgt, nullptr, this->self_attn, this->norm1, this->dropout1,
                                      call.tgt_mask, call.tgt_key_padding_mask, call.tgt_is_causal);
    x = this->add_attention(x, &memory, multihead_attn, this->norm2, this->dropout2,
                            call.memory_mask, call.memory_key_padding_mask, call.memory_is_causal);
    return this->add_feedforward(x, norm3, dropout3);
  }
  template <TensorLike Mask, class... Rest>
  Tensor<T> forward(const Tensor<T>& tgt, const Tensor<T>& memory, const Mask& tgt_mask,
                    const Rest&... rest) const {
    return forward(tgt, memory, TransformerDecoderCallOptions{tgt_mask, rest...});
  }

  MultiheadAttention<T> multihead_attn;  ///< The attention to `memory`, which is the second branch.
  /// `norm3` and `dropout3` belong to the feed-forward network, which is the third.
  LayerNorm<T> norm3;
  Dropout dropout3;

  void lockstep_list(detail::Inventory& inventory, const std::string& prefix) {
    inventory.add_members(prefix,
                          "self_attn, multihead_attn, linear1, dropout, linear2, norm1, norm2, "
                          "norm3, dropout1, dropout2, dropout3",
                          this->self_attn, multihead_attn, this->linear1, this->dropout,
                          this->linear2, this->norm1, this->norm2, norm3, this->dropout1,
                          this->dropout2, dropout3);
  }
  detail::Listed<Parameter<T>> lockstep_listed() const { return {}; }
  LOCKSTEP_DETAIL_MODULE_INTERFACE

  Tensor<T> operator()(const Tensor<T>& tgt, const Tensor<T>& memory,
                       const TransformerDecoderCallOptions& call) const {
    return detail::call_forward(*this, tgt, memory, call);
  }
};

}  // namespace nn
}  // namespace lockstep
