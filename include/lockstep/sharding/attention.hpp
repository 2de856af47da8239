#pragma once

#include <cstdint>

#include "lockstep/sharding/rules.hpp"

namespace lockstep::detail {

/// The rule for attention whose result has `shape`. The dimensions before the last two broadcast,
/// and may hold the rows, so those follow the elementwise rule. `mask` may be undefined.
inline Sharding attention_sharding(const char* operation, const Shape& shape, TensorSpec query,
                                   TensorSpec key, TensorSpec value, TensorSpec mask,
                                   bool is_grouped) {
  if (!tracks_sharding()) return {};
  const auto has_rows_in_heads = [](TensorSpec x) {
    return x.defined() && has_rows_along(x, x.dims() - 3);
  };
  bool splits_heads = false;
  for (TensorSpec x : {query, key, value, mask}) {
    splits_heads = splits_heads || has_rows_in_heads(x);
    if (!x.defined() || x.sharding().kind != Sharding::shard) continue;
    if (x.sharding().dim < x.dims() - 2) continue;
    return x.sharding().mixed_by(
        operation,
        "keep the batch before the last two dimensions, as in [batch, heads, length, size] and a "
        "mask of [batch, 1, 1, keys]; if the samples are meant to attend to each other, apply "
        "all_gather first");
  }
  TensorSpec grouped[] = {key, value};
  View repeated[2];
  for (int i = 0; is_grouped && splits_heads && i < 2; ++i) {
    const TensorSpec x = grouped[i];
    const int dim = x.dims() - 3;
    const std::int64_t heads = shape[shape.dims() - 3];
    const bool is_same_for_all = x.shape()[dim] == 1 || is_repeated_along(x, dim);
    if (has_rows_in_heads(x) ? x.shape()[dim] == heads : is_same_for_all) continue;
    // The rows lie along the heads, as when the batch and the heads were flattened together. A key
    // head and the query heads that share it are then on one replica only if every sample has
    // equally many key heads of its own, and equally many query heads.
    if (!has_rows_in_heads(query) || !has_rows_in_heads(x) || !query.sharding().is_regular ||
        !x.sharding().is_regular) {
      return Sharding{.dim = shape.dims() - 3}.mixed_by(
          operation, "with enable_gqa, give the batch a dimension of its own before the heads");
    }
    repeated[i] = x.view();
    repeated[i].shape[dim] = heads;
    grouped[i] = {repeated[i], x.sharding()};
  }
  const TensorSpec operands[] = {query, grouped[0], grouped[1], mask};
  Sharding sharding =
      elementwise_sharding(operation, Linearity::none, shape, {operands, mask.defined() ? 4U : 3U});
  if (key.sharding().is_expanded && value.sharding().is_expanded) {
    note_reduced_dim(sharding, key, key.dims() - 2);
  }
  return sharding;
}

}  // namespace lockstep::detail
