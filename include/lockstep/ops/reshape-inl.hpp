#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lockstep/ops/reshape.hpp"

namespace lockstep::detail {

/// Gives `view` a new `shape` with the same number of elements. If no strides can express that, it
/// returns false and leaves `view` as it was.
inline bool reshape_view(View& view, const Shape& shape) {
  Shape strides = row_major_strides(shape);
  if (!is_row_major(view)) {
    // From the last dimension on, old dimensions are merged into a run of evenly spaced elements,
    // from which the new dimensions are split off. `remaining` is what is left of the run.
    int next = view.dims() - 1;
    std::int64_t remaining = 1;
    std::int64_t stride = 1;
    for (int d = shape.dims() - 1; d >= 0; --d) {
      for (; remaining % shape[d] != 0; --next) {
        if (view.shape[next] == 1) continue;
        if (remaining == 1) stride = view.strides[next];
        if (view.strides[next] != remaining * stride) return false;
        remaining *= view.shape[next];
      }
      if (shape[d] != 1) strides[d] = stride;
      stride *= shape[d];
      remaining /= shape[d];
    }
  }
  view.shape = shape;
  view.strides = strides;
  return true;
}

LOCKSTEP_INLINE Array reshaped_array(Array array, const Shape& shape) {
  return reshape_view(array, shape) ? std::move(array) : relabelled(as_row_major(array), shape);
}

LOCKSTEP_INLINE Var record_reshape(const char* operation, Var y, const Var& x) {
  record(operation, y, {x}, {},
         [from = x.shape()](BackwardContext& b) { b.set(0, reshaped("reshape", b.grad(), from)); });
  return y;
}

LOCKSTEP_INLINE Var reshaped(const char* operation, const Var& x, const Shape& shape,
                             Sharding sharding) {
  note_row_count(sharding, shape);
  Var y(reshaped_array(x.array(), shape), sharding);
  if (y.array().storage == x.array().storage) y.set_view_of(x);
  return record_reshape(operation, std::move(y), x);
}

LOCKSTEP_INLINE Var as_new_tensor(Var y, const Sharding& sharding) {
  y.set_view_of({});
  return with_sharding(std::move(y), sharding);
}

inline std::int64_t product_without_zeros(const Shape& shape) {
  std::int64_t product = 1;
  for (const std::int64_t size : shape) product *= size != 0 ? size : 1;
  return product;
}

LOCKSTEP_INLINE Var reshape(const Var& x, const Shape& wanted) {
  Shape shape = wanted;
  const auto* const unknown = std::find(wanted.begin(), wanted.end(), -1);
  const int inferred = unknown != wanted.end() ? static_cast<int>(unknown - wanted.begin()) : -1;
  if (inferred >= 0) shape[inferred] = 1;
  if (std::any_of(shape.begin(), shape.end(), [](std::int64_t size) { return size < 0; })) {
    fail<ShapeError>(public_name("reshape"), ": ", wanted, " is not a shape; one size may be -1, ",
                     "and no other negative");
  }
  const std::int64_t known = checked_numel("reshape", shape);
  if (inferred >= 0) {
    // If a known size is 0, the division is undefined. Ignoring the zeros gives {0, -1} the meaning
    // that {n, -1} has for any other n, which an empty shard needs.
    shape[inferred] = known != 0 ? x.numel() / known
                                 : product_without_zeros(x.shape()) / product_without_zeros(shape);
  }
  if (shape.numel() != x.numel()) {
    fail<ShapeError>(
        public_name("reshape"), ": the ", x.numel(), " elements of ", x.shape(), " do not fit ",
        wanted, "; ",
        tracks_sharding() && x.sharding().kind == Sharding::shard
            ? "a replica has only its own rows, so give their number as x.size(0) or -1"
            : "the sizes must multiply to that number");
  }
  return reshaped("reshape", x, shape, reshape_sharding("reshape", x, shape, inferred));
}

LOCKSTEP_INLINE Var flatten(const Var& x, std::int64_t start_dim, std::int64_t end_dim) {
  const int first = checked_dim("flatten", start_dim, std::max(x.dims(), 1));
  const int last = checked_dim("flatten", end_dim, std::max(x.dims(), 1));
  if (first > last) {
    fail<ShapeError>("flatten: start_dim ", start_dim, " comes after end_dim ", end_dim, " in ",
                     x.shape(), "; swap them");
  }
  Sharding sharding = kept_sharding(x);
  if (x.dims() == 0) return reshaped("flatten", x, {1}, sharding);
  if (first == last) return x;
  Shape shape = x.shape();
  if (sharding.kind == Sharding::shard && sharding.dim > last) {
    sharding.dim -= last - first;
  } else if (sharding.kind == Sharding::shard && sharding.dim > first) {
    sharding =
        shape.product(first, sharding.dim) == 1
            ? sharding.moved_to(first)
            : sharding.mixed_by("flatten", "transpose the rows to the front of what is flattened");
  }
  shape[first] = shape.product(first, last + 1);
  for (int d = first; d < last; ++d) shape.erase(first + 1);
  return reshaped("flatten", x, shape, sharding);
}

LOCKSTEP_INLINE Var unsqueeze(const Var& x, std::int64_t new_dim) {
  const int dim = checked_dim(public_name("unsqueeze"), new_dim, x.dims() + 1);
  View view = x.array();
  view.shape.insert(dim, 1);
  view.strides.insert(dim, 1);
  const Sharding sharding = kept_sharding(x);
  return record_reshape(
      "unsqueeze",
      view_of(x, view, sharding.dim >= dim ? sharding.moved_to(sharding.dim + 1) : sharding), x);
}

LOCKSTEP_INLINE Var permuted(const char* operation, const Var& x, const Shape& order) {
  const Shape inverse = inverse_order(order);
  View view = x.array();
  permute_view(view, order);
  Sharding sharding = kept_sharding(x);
  if (sharding.kind == Sharding::shard) sharding.dim = static_cast<int>(inverse[sharding.dim]);
  Var y = view_of(x, view, sharding);
  record(operation, y, {x}, {},
         [inverse](BackwardContext& b) { b.set(0, permuted("permute", b.grad(), inverse)); });
  return y;
}

LOCKSTEP_INLINE Var permute(const Var& x, const Shape& dims) {
  Shape order = dims;
  for (std::int64_t& dim : order) dim = checked_dim("permute", dim, x.dims());
  const Shape all = identity_order(x.dims());
  if (!std::is_permutation(order.begin(), order.end(), all.begin(), all.end())) {
    fail<ShapeError>("permute: ", dims, " is not an order of the dimensions of ", x.shape(),
                     "; list each of the ", x.dims(), " once");
  }
  return permuted("permute", x, order);
}

LOCKSTEP_INLINE Var transpose(const Var& x, std::int64_t dim0, std::int64_t dim1) {
  const int dims = std::max(x.dims(), 1);
  Shape order = identity_order(x.dims());
  std::swap(order[checked_dim("transpose", dim0, dims)],
            order[checked_dim("transpose", dim1, dims)]);
  return permuted("transpose", x, order);
}

}  // namespace lockstep::detail
