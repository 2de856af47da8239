#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "lockstep/nn/layer_state.hpp"
#include "lockstep/ops/indexing.hpp"

namespace lockstep::nn {

/// The options of `Embedding`.
struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx{};  ///< This row starts at zero and gets no gradient.
};

/// Looks up a trained vector for each index. Indices of any shape give [..., width], as in
/// `embedding`. The weights start from the standard normal distribution. Sharding rule: per sample.
template <Floating T = float>
struct Embedding {
  Embedding(std::int64_t entries, std::int64_t width, const EmbeddingOptions& settings = {})
      : num_embeddings(entries), embedding_dim(width), options(settings) {
    detail::check_layer_size("Embedding", "num_embeddings", entries);
    detail::check_layer_size("Embedding", "embedding_dim", width);
    const std::optional<std::int64_t> padding = options.padding_idx;
    if (padding && (*padding < -entries || *padding >= entries)) {
      detail::fail<ShapeError>("Embedding: padding_idx is ", *padding, "; choose one from ",
                               -entries, " to ", entries - 1);
    }
    weight = detail::typed<T>(detail::initial_values(
        "Embedding", {detail::Distribution::normal, 0, 1}, {entries, width}, detail::dtype_of<T>));
    if (padding) init::zeros_(select(weight.detach(), 0, *padding));
  }

  Tensor<T> forward(const Tensor<std::int64_t>& indices) const {
    return embedding(indices, weight, options.padding_idx);
  }

  std::string extra_repr() const {
    return detail::concat(
        num_embeddings, ", ", embedding_dim,
        options.padding_idx ? detail::concat(", padding_idx=", *options.padding_idx) : "");
  }

  /// `num_embeddings`, `embedding_dim` and `options` are the constructor's arguments.
  std::int64_t num_embeddings;
  std::int64_t embedding_dim;
  EmbeddingOptions options;
  Parameter<T> weight;  ///< [num_embeddings, embedding_dim]
  LOCKSTEP_MODULE(weight)
};

}  // namespace lockstep::nn
