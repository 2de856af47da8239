#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/ops/put.hpp"
#include "lockstep/ops/regions.hpp"
#include "lockstep/sharding/joining.hpp"
#include "lockstep/tensor/creation.hpp"
#include "lockstep/tensor/tensor_index.hpp"

// The first step of indexing. Integers, slices, `None` and `Ellipsis` give a view, and the tensors
// among the indices are left for advanced_indexing.hpp.
namespace lockstep::detail {

/// A mask or a tensor of indices, and the first dimension that it runs over.
struct IndexTensor {
  Var tensor;
  int dim;

  bool is_mask() const { return tensor.dtype() == DType::boolean; }
  int spanned() const { return is_mask() ? tensor.dims() : 1; }
};

struct Subscript {
  Var view;
  std::vector<IndexTensor> tensors{};
};

inline Var sliced_by(const char* operation, const Var& x, int dim, const indexing::Slice& slice) {
  const std::int64_t step = slice.step.value_or(1);
  if (step <= 0) {
    fail<ShapeError>(operation, ": a slice has the step ", step,
                     "; it must be positive, so reverse a dimension with flip");
  }
  // A slice with bounds is judged as one even if it covers this shard, since it may not cover the
  // whole batch.
  if (slice.start.value_or(0) == 0 && !slice.stop && step == 1) return x;
  const std::int64_t size = x.shape()[dim];
  const auto bound = [size](std::int64_t at) {
    return std::clamp<std::int64_t>(at < 0 ? at + size : at, 0, size);
  };
  const std::int64_t start = bound(slice.start.value_or(0));
  const std::int64_t span = std::max<std::int64_t>(bound(slice.stop.value_or(size)) - start, 0);
  if (step == 1) return sliced(operation, x, dim, start, span);

  const std::int64_t length = span > 0 ? (span - 1) / step + 1 : 0;
  const std::int64_t factor = length > 1 ? step : 1;
  Sharding sharding = tracks_sharding() && has_rows_along(x, dim)
                          ? x.sharding().mixed_by(operation)
                          : sliced_sharding(operation, x, dim, start, length);
  add_host_value(sharding, operation, static_cast<double>(step));
  View view = x.array();
  narrow_view(view, dim, start, length);
  view.strides[dim] *= factor;
  Var y = view_of(x, view, sharding);
  y->removed_dims = x->removed_dims;
  const Shape dense = dense_strides_like(x.array());
  Region region{x.shape(), dense, view.shape, dense, view.numel() > 0 ? start * dense[dim] : 0};
  region.strides[dim] *= factor;
  record(operation, y, {x}, {}, ViewDerivative{region});
  return y;
}

/// Returns how many dimensions of `x` the indices leave to an `Ellipsis`.
inline int unindexed_dims(const char* operation, const Var& x, Indices indices) {
  using Kind = indexing::TensorIndex::Kind;
  int used = 0;
  int ellipses = 0;
  for (const indexing::TensorIndex& index : indices) {
    if (index.kind == Kind::ellipsis) ++ellipses;
    if (index.kind == Kind::integer || index.kind == Kind::slice) ++used;
    if (index.kind == Kind::tensor) used += IndexTensor{index.tensor, 0}.spanned();
  }
  if (used > x.dims()) {
    fail<ShapeError>(operation, ": the indices run over ", used, " dimensions, but the tensor has ",
                     "shape ", x.shape(), "; give at most ", x.dims(),
                     ", where a mask counts for all of its own");
  }
  if (ellipses > 1) {
    fail<ShapeError>(operation, ": Ellipsis appears ", ellipses,
                     " times; write the others as Slice()");
  }
  return x.dims() - used;
}

/// Adds a tensor that indexes `subscript.view` from `dim` on.
inline void add_index_tensor(const char* operation, Subscript& subscript, const Var& given,
                             int dim) {
  Var& view = subscript.view;
  IndexTensor index{placed_beside(operation, view, "an index", given), dim};
  if (index.is_mask() && given.dims() == 0) {
    view = unsqueeze(view, dim);
    index.tensor = unsqueeze(index.tensor, 0);
  }
  for (int d = 0; index.is_mask() && d < index.spanned(); ++d) {
    if (index.tensor.shape()[d] == view.shape()[dim + d]) continue;
    fail<ShapeError>(operation, ": a mask of shape ", given.shape(), " meets the dimensions of ",
                     view.shape(), " from ", dim, " on; their sizes must be equal",
                     note_on_shard(view, dim + d), note_on_shard(index.tensor, d));
  }
  subscript.tensors.push_back(std::move(index));
}

inline Subscript basic_subscript(const char* operation, const Var& x, Indices indices) {
  using Kind = indexing::TensorIndex::Kind;
  const int skipped = unindexed_dims(operation, x, indices);
  // A view makes no NaN, and may be of memory that is yet to be written.
  const Scoped quiet(modes().detect_anomaly, false);
  Subscript subscript{x};
  Var& view = subscript.view;
  int dim = 0;
  for (const indexing::TensorIndex& index : indices) {
    if (index.kind == Kind::integer) {
      const std::int64_t size = view.shape()[dim];
      if (index.integer < -size || index.integer >= size) {
        fail<ShapeError>(operation, ": index ", index.integer, " is out of range for dimension ",
                         x.dims() - (view.dims() - dim), " of ", x.shape(), "; it must be below ",
                         size, " and at least ", -size, note_on_shard(view, dim));
      }
      view = select(view, dim, index.integer);
    } else if (index.kind == Kind::slice) {
      view = sliced_by(operation, view, dim++, index.slice);
    } else if (index.kind == Kind::none) {
      view = unsqueeze(view, dim++);
    } else if (index.kind == Kind::ellipsis) {
      dim += skipped;
    } else {
      const Var tensor = index.kind == Kind::tensor
                             ? index.tensor
                             : full(operation, {}, index.integer, DType::boolean, x.device());
      add_index_tensor(operation, subscript, tensor, dim);
      dim += subscript.tensors.back().spanned();
    }
  }
  return subscript;
}

}  // namespace lockstep::detail
