#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/ops/joining.hpp"
#include "lockstep/ops/map.hpp"
#include "lockstep/sharding/joining.hpp"

namespace lockstep::detail {

inline const Var& first_of(const char* operation, Vars parts) {
  if (parts.empty()) fail<ShapeError>(operation, ": the list is empty; give at least one tensor");
  return parts.front();
}

inline Shape joined_shape(const char* operation, Vars parts, int dim) {
  Shape shape = parts.front().shape();
  std::int64_t total = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    check_same_device(operation, {{"the first tensor", parts.front()}, {"a later one", parts[i]}});
    if (parts[i].dims() == shape.dims()) shape[dim] = parts[i].shape()[dim];
    if (parts[i].shape() != shape) {
      fail<ShapeError>(public_name(operation), ": tensor ", i, " has shape ", parts[i].shape(),
                       " but the first has ", parts.front().shape(), "; they may differ only ",
                       "along dimension ", dim);
    }
    total += shape[dim];
  }
  shape[dim] = total;
  return shape;
}

inline Var joined(const char* operation, Vars parts, int dim, bool is_stack) {
  const Shape shape = joined_shape(operation, parts, dim);
  const Sharding sharding = joined_sharding(operation, specs_of(parts), dim, shape, is_stack);
  note_row_count(sharding, shape);
  // The result's layout is chosen as in an elementwise operation, so channels-last is kept.
  const Array* prototype = &parts.front().array();
  for (const Var& part : parts) {
    if (spanned_dims(part.array()) > spanned_dims(*prototype)) prototype = &part.array();
  }
  Var y(empty_array(shape, strides_in_order(shape, memory_order(*prototype)), prototype->dtype,
                    prototype->device()),
        sharding);
  std::vector<std::int64_t> starts{0};
  for (const Var& part : parts) {
    View slice = y.array();
    narrow_view(slice, dim, starts.back(), part.shape()[dim]);
    prototype->queue().copy(slice, part.array());
    starts.push_back(starts.back() + part.shape()[dim]);
  }
  record(operation, y, parts, {}, [dim, starts = std::move(starts)](BackwardContext& b) {
    for (int i = 0; i + 1 < std::ssize(starts); ++i) {
      if (!b.needs(i)) continue;
      b.set(i, sliced("narrow", b.grad(), dim, starts[i], starts[i + 1] - starts[i]));
    }
  });
  return y;
}

LOCKSTEP_INLINE Var cat(Vars parts, std::int64_t dim) {
  const int dims = first_of("cat", parts).dims();
  return joined("cat", parts, checked_dim(public_name("cat"), dim, dims), false);
}

LOCKSTEP_INLINE Var stack(Vars parts, std::int64_t new_dim) {
  const Shape& shape = first_of("stack", parts).shape();
  const int dim = checked_dim(public_name("stack"), new_dim, shape.dims() + 1);
  std::vector<Var> slices;
  slices.reserve(parts.size());
  for (const Var& part : parts) {
    if (part.shape() != shape) {
      fail<ShapeError>(public_name("stack"), ": tensor ", slices.size(), " has shape ",
                       part.shape(), " but the first has ", shape,
                       "; all must be equal, so pad them or use cat");
    }
    slices.push_back(unsqueeze(part, dim));
  }
  return joined("stack", slices, dim, true);
}

}  // namespace lockstep::detail
