#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "lockstep/ops/put.hpp"
#include "lockstep/ops/scatter.hpp"
#include "lockstep/sharding/lookup.hpp"
#include "lockstep/tensor/creation.hpp"

namespace lockstep::detail {

/// Puts `value` at `index` in `x`. Both broadcast to `shape`, or `value` is larger.
inline void scatter_values(const Put& put, const Var& x, const Shape& shape, const Var& index,
                           const Var& value) {
  Lookup lookup{shape, identity_order(x.dims()), put.dim, put.dim + 1};
  lookup.places[put.dim] = -1;
  // Any dimension of a scatter's index may count the rows.
  if (index.shape() == shape) {
    lookup.first = 0;
    lookup.last = x.dims();
  }
  lookup.indices.push_back({index.array(), index.sharding(), put.dim});
  const Sharding placed = placed_sharding(put.operation, x, lookup, value, put.accumulates);
  const bool is_in_graph = check_write_in_graph(put.operation, x, value);
  const Sharding after = begin_partial_write(put.operation, x, placed, put.accumulates);
  {
    const Composite composite(put.operation);
    put_in_place(put, leading_part(x, shape, put.dim), expanded(index, shape),
                 value.dims() == 0 ? expanded(value, shape) : leading_part(value, shape, -1),
                 is_in_graph);
  }
  set_written_sharding(put.operation, x, after);
}

/// A scatter does not broadcast, so an operand must have an entry for each row that it meets. One
/// that all replicas have, with size 1 there, would otherwise pass on a shard of one row.
inline void check_scattered_rows(const char* operation, const Var& x, int dim, const Var& index,
                                 const Var& source) {
  if (!tracks_sharding()) return;
  for (const Var& rows : {x, index, source}) {
    if (rows.sharding().kind != Sharding::shard) continue;
    const int d = rows.sharding().dim;
    if (d == dim && rows.identity() == x.identity()) fail_indexed_rows(operation, x);
    for (const Var& other : {index, source}) {
      const Sharding& own = other.sharding();
      if (other.dims() == 0) continue;
      const bool is_plain = own.kind == Sharding::replicate && !own.is_expanded &&
                            !is_repeated_along(other, d) && sharded_replica()->batch.whole > 1;
      if (!is_plain && other.shape()[d] == rows.shape()[d]) continue;
      fail<ShapeError>(operation, ": a tensor of shape ", other.shape(), " is ",
                       describe_sharding(own), ", but meets ", rows.shape()[d], " rows along ",
                       "dimension ", d,
                       "; give it the same rows, as an argument or with expand_as");
    }
  }
}

LOCKSTEP_INLINE Var scatter_in_place(const char* operation, const Var& x, std::int64_t along,
                                     const Var& index, const Term& source, bool accumulates) {
  check_same_device(operation, {{"input", x}, {"index", index}, {"src", source.tensor}});
  const int dim = checked_dim(operation, along, x.dims());
  const Shape& shape = index.shape();
  const Shape& offered = source.tensor.defined() ? source.tensor.shape() : shape;
  bool fits = shape.dims() == x.dims() && offered.dims() == x.dims();
  for (int d = 0; fits && d < x.dims(); ++d) {
    fits = shape[d] <= offered[d] && (d == dim || shape[d] <= x.shape()[d]);
  }
  if (!fits) {
    fail<ShapeError>(operation, ": an index of shape ", shape, " does not fit an input of shape ",
                     x.shape(), " and a src of shape ", offered, "; all need as many dimensions, ",
                     "and the index may be larger only than the input, along dimension ", dim);
  }
  const Var value = source.tensor.defined()
                        ? source.tensor
                        : full(operation, {}, source.number, x.dtype(), x.device());
  check_scattered_rows(operation, x, dim, index, value);
  scatter_values({operation, dim, accumulates}, x, shape, index, value);
  return x;
}

LOCKSTEP_INLINE Var index_add_in_place(const char* operation, const Var& x, std::int64_t along,
                                       const Var& index, const Var& source, Scalar alpha) {
  check_same_device(operation, {{"input", x}, {"index", index}, {"source", source}});
  const int dim = checked_dim(operation, along, x.dims());
  Shape shape = x.shape();
  shape[dim] = index.numel();
  if (index.dims() > 1 || source.shape() != shape) {
    fail<ShapeError>(operation, ": the index has shape ", index.shape(), " and the source ",
                     source.shape(), "; for an input of shape ", x.shape(),
                     " the index must be a vector, and the source ", shape);
  }
  const auto factor = alpha.as<double>();
  if (!is_floating(x.dtype()) && factor != std::floor(factor)) {
    fail(operation, ": a tensor of ", x.dtype(), " cannot take the alpha ", factor,
         "; use cast<float>(x)");
  }
  Var column = flatten(index);
  while (column.dims() < x.dims() - dim) column = unsqueeze(column, -1);
  Var value = source;
  if (factor != 1) {
    value = x.dtype() == DType::boolean ? logical_and(source, alpha) : mul(source, alpha);
  }
  scatter_values({operation, dim, true}, x, shape, column, value);
  return x;
}

}  // namespace lockstep::detail
