#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/nn/transformer_layers.hpp"

// Stacks of the layers in transformer_layers.hpp, which are called as those are.
namespace lockstep {
namespace detail {

template <class Layer>
std::vector<Layer> clones_of_layer(const char* stack, const Layer& layer, std::int64_t count) {
  check_layer_size(stack, "num_layers", count);
  std::vector<Layer> layers;
  layers.reserve(count);
  for (std::int64_t i = 0; i < count; ++i) layers.push_back(lockstep::clone(layer));
  return layers;
}

}  // namespace detail

namespace nn {

/// The options with which a `Transformer` is made.
struct TransformerOptions {
  std::int64_t num_encoder_layers = 6;  ///< The number of the encoder's layers.
  std::int64_t num_decoder_layers = 6;  ///< The number of the decoder's layers.
  /// `dim_feedforward`, `dropout`, `activation`, `layer_norm_eps`, `batch_first`, `norm_first` and
  /// `bias` are as in `TransformerLayerOptions`.
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  std::string activation = "relu";
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool bias = true;
};

/// The options of a call of `TransformerEncoder`, in braces or by position.
struct TransformerEncoderCallOptions {
  AnyTensor mask{};  ///< Is every layer's `src_mask`.
  /// `src_key_padding_mask` and `is_causal` are as in `TransformerEncoderLayerCallOptions`.
  AnyTensor src_key_padding_mask{};
  bool is_causal = false;
};

/// The options of a call of `Transformer`, in braces or by position. The masks are as in
/// `MultiheadAttentionCallOptions`.
struct TransformerCallOptions {
  AnyTensor src_mask{};     ///< The `attn_mask` of the encoder's self-attention.
  AnyTensor tgt_mask{};     ///< The `attn_mask` of the decoder's self-attention.
  AnyTensor memory_mask{};  ///< The `attn_mask` of the decoder's attention to the encoder's output.
  /// `src_key_padding_mask`, `tgt_key_padding_mask` and `memory_key_padding_mask` are the
  /// `key_padding_mask` of those three.
  AnyTensor src_key_padding_mask{};
  AnyTensor tgt_key_padding_mask{};
  AnyTensor memory_key_padding_mask{};
  /// `src_is_causal`, `tgt_is_causal` and `memory_is_causal` are their `is_causal`.
  bool src_is_causal = false;
  bool tgt_is_causal = false;
  bool memory_is_causal = false;
};

/// Runs `num_layers` clones of a layer, and then the norm if it has one. As in PyTorch, the clones
/// start with equal weights. It is called as the layer is.
template <Floating T = float>
struct TransformerEncoder {
  TransformerEncoder(const TransformerEncoderLayer<T>& layer, std::int64_t num_layers,
                     std::type_identity_t<std::optional<LayerNorm<T>>> last_norm = {})
      : layers(detail::clones_of_layer("TransformerEncoder", layer, num_layers)),
        norm(std::move(last_norm)) {}

  Tensor<T> forward(const Tensor<T>& src, const TransformerEncoderCallOptions& call = {}) const {
    Tensor<T> x = src;
    for (const auto& layer : layers)
      x = layer(x, call.mask, call.src_key_padding_mask, call.is_causal);
    return norm ? (*norm)(x) : x;
  }
  template <TensorLike Mask, class... Rest>
  Tensor<T> forward(const Tensor<T>& src, const Mask& mask, const Rest&... rest) const {
    return forward(src, TransformerEncoderCallOptions{mask, rest...});
  }

  std::vector<TransformerEncoderLayer<T>> layers;  ///< The clones, in the order in which they run.
  std::optional<LayerNorm<T>> norm;                ///< Follows the last layer.
  LOCKSTEP_MODULE(layers, norm)

  Tensor<T> operator()(const Tensor<T>& src, const TransformerEncoderCallOptions& call) const {
    return detail::call_forward(*this, src, call);
  }
};

/// Does as `TransformerEncoder` with decoder layers, which all attend to `memory`.
template <Floating T = float>
struct TransformerDecoder {
  TransformerDecoder(const TransformerDecoderLayer<T>& layer, std::int64_t num_layers,
                     std::type_identity_t<std::optional<LayerNorm<T>>> last_norm = {})
      : layers(detail::clones_of_layer("TransformerDecoder", layer, num_layers)),
        norm(std::move(last_norm)) {}

  Tensor<T> forward(const Tensor<T>& tgt, const Tensor<T>& memory,
                    const TransformerDecoderCallOptions& call = {}) const {
    Tensor<T> x = tgt;
    for (const auto& layer : layers) x = layer(x, memory, call);
    return norm ? (*norm)(x) : x;
  }
  template <TensorLike Mask, class... Rest>
  Tensor<T> forward(const Tensor<T>& tgt, const Tensor<T>& memory, const Mask& tgt_mask,
                    const Rest&... rest) const {
    return forward(tgt, memory, TransformerDecoderCallOptions{tgt_mask, rest...});
  }

  std::vector<TransformerDecoderLayer<T>> layers;  ///< The clones, in the order in which they run.
  std::optional<LayerNorm<T>> norm;                ///< Follows the last layer.
  LOCKSTEP_MODULE(layers, norm)

  Tensor<T> operator()(const Tensor<T>& tgt, const Tensor<T>& memory,
                       const TransformerDecoderCallOptions& call) const {
    return detail::call_forward(*this, tgt, memory, call);
  }
};

/// Encodes `src`, and decodes `tgt` with attention to the result. The output has the shape of
/// `tgt`. Both stacks end in a norm, and every matrix starts from `xavier_uniform_`. Inputs and
/// sharding are as in `MultiheadAttention`.
template <Floating T = float>
class Transformer {
 public:
  Transformer(std::int64_t d_model, std::int64_t nhead, const TransformerOptions& settings = {})
      : encoder(
            stack_of<TransformerEncoder<T>>(d_model, nhead, settings.num_encoder_layers, settings)),
        decoder(stack_of<TransformerDecoder<T>>(d_model, nhead, settings.num_decoder_layers,
                                                settings)) {}

  Tensor<T> forward(const Tensor<T>& src, const Tensor<T>& tgt,
                    const TransformerCallOptions& call = {}) const {
    const Tensor<T> memory =
        encoder(src, call.src_mask, call.src_key_padding_mask, call.src_is_causal);
    return decoder(tgt, memory, call.tgt_mask, call.memory_mask, call.tgt_key_padding_mask,
                   call.memory_key_padding_mask, call.tgt_is_causal, call.memory_is_causal);
  }
  template <TensorLike Mask, class... Rest>
  Tensor<T> forward(const Tensor<T>& src, const Tensor<T>& tgt, const Mask& src_mask,
                    const Rest&... rest) const {
    return forward(src, tgt, TransformerCallOptions{src_mask, rest...});
  }

  /// Returns the causal mask [size, size], with minus infinity above the diagonal and zeros
  /// elsewhere. The options `is_causal` have the same effect at less cost.
  static Tensor<T> generate_square_subsequent_mask(std::int64_t size,
                                                   Device device = detail::default_device()) {
    return detail::typed<T>(detail::subsequent_mask(size, detail::dtype_of<T>, device));
  }

  TransformerEncoder<T> encoder;  ///< Reads `src`.
  TransformerDecoder<T> decoder;  ///< Reads `tgt` and the encoder's output.
  LOCKSTEP_MODULE(encoder, decoder)

  Tensor<T> operator()(const Tensor<T>& src, const Tensor<T>& tgt,
                       const TransformerCallOptions& call) const {
    return detail::call_forward(*this, src, tgt, call);
  }

 private:
  template <class Stack>
  static Stack stack_of(std::int64_t d_model, std::int64_t nhead, std::int64_t count,
                        const TransformerOptions& settings) {
    const TransformerLayerOptions each{
        settings.dim_feedforward, settings.dropout,    settings.activation, settings.layer_norm_eps,
        settings.batch_first,     settings.norm_first, settings.bias};
    const typename decltype(Stack::layers)::value_type layer(d_model, nhead, each);
    Stack made(layer, count, LayerNorm<T>(d_model, layer.norm1.options));
    for (const Parameter<T>& parameter : made.parameters()) {
      if (parameter.dim() > 1) init::xavier_uniform_(parameter);
    }
    return made;
  }
};

}  // namespace nn
}  // namespace lockstep
