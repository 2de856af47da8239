#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "lockstep/ops/indexing.hpp"

namespace lockstep::detail {

inline Var scattered(const char* operation, const Var& x, int dim, const Var& index,
                     std::int64_t size);

/// Gives the input of `gathered` its gradient without recording anything. A lookup often reads a
/// few rows of a large table, so its terms go straight into the gradient that the table has so far,
/// or else into the table's slot. That saves an array of the table's size and three passes over it.
inline void scatter_gradient(BackwardContext& b, const char* operation, int dim,
                             std::int64_t size) {
  const Array index = b.saved(0).array();
  Var total;
  if (Var* so_far = b.gradient_so_far()) {
    total = std::exchange(*so_far, {});
    // Whether another replica still shares the sum depends on timing, so both cases round alike.
    if (!b.may_overwrite_gradient_so_far()) total = Var(cloned(total.array()));
    const Array terms = cast(b.grad(), total.dtype()).array();
    terms.queue().put(total.array(), terms, dim, index, true, public_name(operation));
  } else {
    const Array terms = cast(b.grad(), b.gradient_dtype(0)).array();
    Shape shape = terms.shape;
    shape[dim] = size;
    total = Var(b.memory_for(0, shape, row_major_strides(shape), terms.dtype));
    terms.queue().scatter_add(total.array(), terms, dim, index, public_name(operation));
  }
  b.set(0, std::move(total));
}

LOCKSTEP_INLINE Var gathered(const char* operation, const Var& x, int dim, const Var& index,
                             Sharding sharding) {
  Var y(empty_array(index.shape(), x.dtype(), x.device()), sharding);
  note_options(dim);
  y.array().queue().gather(y.array(), x.array(), dim, index.array(), public_name(operation));
  record(operation, y, {x}, {index}, [operation, dim, size = x.shape()[dim]](BackwardContext& b) {
    if (!b.creates_graph()) return scatter_gradient(b, operation, dim, size);
    b.set(0, scattered(operation, b.grad(), dim, b.saved(0), size));
  });
  if (y.requires_grad()) y->node->adds_to_gradient = true;
  return y;
}

/// Adds each element of `x` at its `index` into zeros that have `size` along `dim`. This and
/// `gathered` are each other's gradients.
inline Var scattered(const char* operation, const Var& x, int dim, const Var& index,
                     std::int64_t size) {
  Shape shape = x.shape();
  shape[dim] = size;
  Var y(empty_array(shape, x.dtype(), x.device()));
  note_options(dim);
  y.array().queue().scatter_add(y.array(), x.array(), dim, index.array(), public_name(operation));
  record(operation, y, {x}, {index}, [operation, dim](BackwardContext& b) {
    b.set(0, gathered(operation, b.grad(), dim, b.saved(0)));
  });
  return y;
}

/// Returns the sharding of a lookup in which neither operand is sharded. A lookup is linear in `x`
/// but not in `index`, which is the rule of a quotient.
inline Sharding lookup_sharding(const char* operation, const Var& x, const Var& index) {
  return sharding_without_rows(operation, Linearity::quotient, {x, index});
}

/// The result stays sharded only if each replica finds what one device would. So `x` must not be
/// sharded along `dim`, and along any other sharded dimension the two operands must line up.
inline Sharding gather_sharding(const Var& x, int dim, const Var& index) {
  if (!tracks_sharding()) return {};
  const bool is_index_sharded = index.sharding().kind == Sharding::shard;
  if (!is_index_sharded && x.sharding().kind != Sharding::shard)
    return lookup_sharding("gather", x, index);
  const Sharding sharded = is_index_sharded ? index.sharding() : x.sharding();
  const Var& other = is_index_sharded ? x : index;
  bool is_aligned = other.sharding().kind != Sharding::shard;
  refuse_beside_rows("gather", other);
  if (sharded.dim == dim) expect_equal("gather", other.sharding());
  if (has_rows_along(x, dim) || (!is_aligned && other.sharding().stretches != sharded.stretches)) {
    return x.sharding().mixed_by("gather");
  }
  if (sharded.dim != dim) {
    const bool follows =
        other.sharding().kind == Sharding::replicate
            ? is_repeated_along(other, sharded.dim) || sharded_replica()->batch.whole == 1
            : is_aligned || other.sharding().dim == sharded.dim;
    is_aligned = follows && x.shape()[sharded.dim] == index.shape()[sharded.dim];
  }
  return is_aligned ? sharded : sharded.mixed_by("gather");
}

LOCKSTEP_INLINE Var leading_part(Var x, const Shape& shape, int spared) {
  for (int d = 0; d < x.dims(); ++d) {
    if (d != spared && shape[d] < x.shape()[d]) x = narrow(x, d, 0, shape[d]);
  }
  return x;
}

LOCKSTEP_INLINE Var gather(const Var& x, std::int64_t along, const Var& index) {
  check_same_device("gather", {{"input", x}, {"index", index}});
  const int dim = checked_dim("gather", along, x.dims());
  bool fits = index.dims() == x.dims();
  for (int d = 0; fits && d < x.dims(); ++d) fits = d == dim || index.shape()[d] <= x.shape()[d];
  if (!fits) {
    fail<ShapeError>("gather: an index of shape ", index.shape(),
                     " does not fit an input of shape ", x.shape(),
                     "; it needs as many dimensions, and none but ", dim, " may be larger");
  }
  const Sharding sharding = gather_sharding(x, dim, index);
  const Composite composite("gather");
  return gathered("gather", leading_part(x, index.shape(), dim), dim, index, sharding);
}

/// Returns the sharding of a result that has the shape of `x`, with all dimensions of `index` in
/// place of `dim`.
inline Sharding index_select_sharding(const char* operation, const Var& x, int dim,
                                      const Var& index) {
  if (!tracks_sharding()) return {};
  const Sharding& table = x.sharding();
  if (index.sharding().kind == Sharding::shard) {
    check_beside_rows(operation, x);
    return table.kind == Sharding::shard ? table.mixed_by(operation)
                                         : index.sharding().moved_to(dim + index.sharding().dim);
  }
  if (table.kind != Sharding::shard) return lookup_sharding(operation, x, index);
  if (table.dim == dim) return table.mixed_by(operation);
  check_beside_rows(operation, index);
  return table.dim > dim ? table.moved_to(table.dim + index.dims() - 1) : table;
}

LOCKSTEP_INLINE Var slices_at(const char* operation, const Var& x, int dim, const Var& index,
                              Sharding sharding) {
  Shape shape = Shape::filled(x.dims(), 1);
  shape[dim] = index.numel();
  Array positions = reshaped_array(index.array(), shape);
  shape = x.shape();
  shape[dim] = index.numel();
  expand_view(positions, shape);
  return gathered(operation, x, dim, Var(std::move(positions)), sharding);
}

LOCKSTEP_INLINE Var index_select(const Var& x, std::int64_t along, const Var& index) {
  check_same_device("index_select", {{"input", x}, {"index", index}});
  const int dim = checked_dim(public_name("index_select"), along, x.dims());
  if (index.dims() > 1) {
    fail<ShapeError>("index_select: the index has shape ", index.shape(), " but must be a vector; ",
                     "flatten it, or use gather or embedding");
  }
  const Var list = flatten(index);
  return slices_at("index_select", x, dim, list,
                   index_select_sharding("index_select", x, dim, list));
}

LOCKSTEP_INLINE Var embedding(const Var& index, const Var& weight,
                              std::optional<std::int64_t> padding_idx) {
  check_same_device("embedding", {{"input", index}, {"weight", weight}});
  if (weight.dims() != 2) {
    fail<ShapeError>("embedding: the weight has shape ", weight.shape(),
                     "; it must be [num_embeddings, embedding_dim]");
  }
  const std::int64_t entries = weight.shape()[0];
  if (padding_idx && (*padding_idx < -entries || *padding_idx >= entries)) {
    fail<ShapeError>("embedding: padding_idx is ", *padding_idx, " but the weight has ", entries,
                     " rows; choose one from ", -entries, " to ", entries - 1);
  }
  const Sharding sharding = index_select_sharding("embedding", weight, 0, index);
  const Composite composite("embedding");
  Shape shape = index.shape();
  shape.push_back(weight.shape()[1]);
  Var y = reshaped("embedding", slices_at("embedding", weight, 0, index, {}), shape);
  y.set_view_of({});
  if (padding_idx && y.requires_grad()) {
    const std::int64_t padding = *padding_idx < 0 ? *padding_idx + entries : *padding_idx;
    y = where(unsqueeze(eq(index, padding), -1), detach(y), y);
  }
  return with_sharding(std::move(y), sharding);
}

}  // namespace lockstep::detail
