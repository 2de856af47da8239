#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/ops/slicing.hpp"
#include "lockstep/sharding/joining.hpp"

namespace lockstep::detail {

/// Sets the gradient of an input whose slice from `start` was the result. The zeros around the
/// slice are made only under `create_graph`, so that many slices of one tensor do not each fill a
/// tensor of the full size.
inline void set_slice_gradient(BackwardContext& b, const Var& gradient, int dim, std::int64_t start,
                               std::int64_t size) {
  if (b.creates_graph()) return b.set(0, padded_with_zeros(gradient, dim, start, size));
  b.set_slice(0, gradient, dim, start);
}

LOCKSTEP_INLINE Var sliced(const char* operation, const Var& x, int dim, std::int64_t start,
                           std::int64_t length) {
  View view = x.array();
  narrow_view(view, dim, start, length);
  Var y = view_of(x, view, sliced_sharding(operation, x, dim, start, length));
  y->origin = Origin::slice;
  y->removed_dims = x->removed_dims;
  record(operation, y, {x}, {}, [dim, start, size = x.shape()[dim]](BackwardContext& b) {
    set_slice_gradient(b, b.grad(), dim, start, size);
  });
  return y;
}

LOCKSTEP_INLINE Var padded_with_zeros(const Var& x, int dim, std::int64_t start,
                                      std::int64_t size) {
  Shape shape = x.shape();
  const std::int64_t length = std::exchange(shape[dim], size);
  Var y(full_array(shape, 0, x.dtype(), x.device()));
  y.array().queue().copy(narrowed(y.array(), dim, start, length), x.array());
  record("narrow", y, {x}, {}, [dim, start, length](BackwardContext& b) {
    b.set(0, sliced("narrow", b.grad(), dim, start, length));
  });
  return y;
}

LOCKSTEP_INLINE const char* note_on_shard(const Var& x, int dim) {
  return tracks_sharding() && has_rows_along(x, dim)
             ? "; a replica has only its own rows, and all_gather(x) gives the whole batch"
             : "";
}

LOCKSTEP_INLINE Var narrow(const Var& x, std::int64_t along, std::int64_t start,
                           std::int64_t length) {
  const int dim = checked_dim(public_name("narrow"), along, x.dims());
  const std::int64_t size = x.shape()[dim];
  const std::int64_t first = start < 0 ? start + size : start;
  if (first < 0 || first > size || length < 0 || length > size - first) {
    fail<ShapeError>(public_name("narrow"), ": ", length, " elements from ", start, " do not lie ",
                     "within dimension ", dim, " of ", x.shape(),
                     "; start + length may be at most ", size, note_on_shard(x, dim));
  }
  return sliced("narrow", x, dim, first, length);
}

LOCKSTEP_INLINE Var select(const Var& x, std::int64_t along, std::int64_t index) {
  const int dim = checked_dim(public_name("select"), along, x.dims());
  const std::int64_t size = x.shape()[dim];
  if (index < -size || index >= size) {
    fail<ShapeError>(public_name("select"), ": index ", index, " is out of range for dimension ",
                     dim, " of ", x.shape(), "; it must be below ", size, " and at least ", -size,
                     note_on_shard(x, dim));
  }
  const std::int64_t start = index < 0 ? index + size : index;
  View view = x.array();
  narrow_view(view, dim, start, 1);
  view.shape.erase(dim);
  view.strides.erase(dim);
  Var y = view_of(x, view, selected_sharding(x, dim, start));
  y->origin = Origin::slice;
  y->removed_dims =
      static_cast<std::uint8_t>(x->removed_dims | 1U << dim_before_removal(dim, x->removed_dims));
  record("select", y, {x}, {}, [dim, start, size](BackwardContext& b) {
    set_slice_gradient(b, unsqueeze(b.grad(), dim), dim, start, size);
  });
  return y;
}

LOCKSTEP_INLINE std::vector<Var> split(const Var& x, const std::vector<std::int64_t>& sizes,
                                       std::int64_t along) {
  const int dim = checked_dim("split", along, x.dims());
  const std::int64_t size = x.shape()[dim];
  std::vector<Var> parts;
  std::int64_t start = 0;
  for (const std::int64_t length : sizes) {
    if (length < 0 || length > size - start) break;
    parts.push_back(sliced("split", x, dim, start, length));
    start += length;
  }
  if (parts.size() != sizes.size() || start != size) {
    std::string list;
    for (const std::int64_t length : sizes) list += concat(list.empty() ? "" : ", ", length);
    fail<ShapeError>("split: the sizes [", list, "] do not divide up dimension ", dim, " of ",
                     x.shape(), "; they must add up to ", size, ", and none be negative",
                     note_on_shard(x, dim));
  }
  // Samples of different lengths that were joined come apart in their order.
  if (std::ssize(parts) == local_batch_size() && has_rows_along(x, dim)) {
    for (int i = 0; i < std::ssize(parts); ++i) {
      if (parts[i].sharding().kind == Sharding::sample) parts[i]->sharding.position = i;
    }
  }
  return parts;
}

LOCKSTEP_INLINE std::vector<Var> split_evenly(const Var& x, std::int64_t length,
                                              std::int64_t along) {
  std::int64_t left = x.shape()[checked_dim("split", along, x.dims())];
  if (length < 0 || (length == 0 && left > 0)) {
    fail<ShapeError>("split: the size of a part is ", length, "; it must be positive");
  }
  std::vector<std::int64_t> sizes;
  for (; left > length; left -= length) sizes.push_back(length);
  sizes.push_back(left);
  return split(x, sizes, along);
}

LOCKSTEP_INLINE std::vector<Var> chunk(const Var& x, std::int64_t chunks, std::int64_t along) {
  const int dim = checked_dim("chunk", along, x.dims());
  const std::int64_t size = x.shape()[dim];
  if (chunks <= 0) {
    fail<ShapeError>("chunk: the number of parts is ", chunks, "; it must be positive");
  }
  std::vector<Var> parts = size == 0 ? split(x, std::vector<std::int64_t>(chunks), along)
                                     : split_evenly(x, (size - 1) / chunks + 1, along);
  if (kept_sharding(x).stretches > 1 && has_rows_along(x, dim)) {
    for (const Var& part : parts) part->set_sharding(chunked_sharding(x.sharding(), chunks));
  }
  return parts;
}

LOCKSTEP_INLINE std::vector<Var> unbind(const Var& x, std::int64_t along) {
  const std::int64_t size = x.shape()[checked_dim("unbind", along, x.dims())];
  std::vector<Var> slices(size);
  for (std::int64_t index = 0; index < size; ++index) slices[index] = select(x, along, index);
  return slices;
}

}  // namespace lockstep::detail
