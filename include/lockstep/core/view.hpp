#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "lockstep/core/dtype.hpp"
#include "lockstep/core/shape.hpp"

// The headers in core/ hold the small types that all other folders use: `Error`, `Device`, `DType`,
// `Shape` and `Scalar`. Two of them describe a tensor's memory. A `Storage` (storage.hpp) owns a
// block on one device, and a `View` (this file) says how elements lie in such a block. Kernels take
// views, and `Array` (backend/array.hpp) pairs a view with its storage. Nothing in core/ runs a
// kernel or calls a vendor's library.
namespace lockstep::detail {

/// A strided array in some device's memory, which the view does not own. Strides count elements and
/// are never negative, except in the input of `Kernels::copy`. The stride of a dimension of size 1
/// is arbitrary, and must not be compared.
struct View {
  void* data = nullptr;
  DType dtype = DType::float32;
  Shape shape{};
  Shape strides{};

  int dims() const { return shape.dims(); }
  std::int64_t numel() const { return shape.numel(); }
  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

/// Returns the strides that pack `shape` without gaps, with the dimensions in `order`, outermost
/// first.
inline Shape strides_in_order(const Shape& shape, const Shape& order) {
  Shape strides = shape;
  std::int64_t stride = 1;
  for (int i = order.dims() - 1; i >= 0; --i) {
    strides[order[i]] = stride;
    stride *= shape[order[i]] > 0 ? shape[order[i]] : 1;
  }
  return strides;
}

inline Shape identity_order(int dims) {
  Shape order;
  for (int d = 0; d < dims; ++d) order.push_back(d);
  return order;
}

/// Returns the permutation that undoes `order`.
inline Shape inverse_order(const Shape& order) {
  Shape inverse = order;
  for (int d = 0; d < order.dims(); ++d) inverse[order[d]] = d;
  return inverse;
}

inline Shape row_major_strides(const Shape& shape) {
  return strides_in_order(shape, identity_order(shape.dims()));
}

/// Returns dense strides with `dim` innermost, and the other dimensions in row-major order.
inline Shape strides_with_innermost(const Shape& shape, int dim) {
  Shape order = identity_order(shape.dims());
  order.erase(dim);
  order.push_back(dim);
  return strides_in_order(shape, order);
}

/// Returns dense strides with dimension 1 innermost, which is NHWC memory for an NCHW shape. The
/// shape must have at least two dimensions.
inline Shape channels_last_strides(const Shape& shape) { return strides_with_innermost(shape, 1); }

/// Returns the dimensions, sorted from the largest stride to the smallest. A dimension of size 1 or
/// stride 0 says nothing about the layout, and keeps its place.
inline Shape memory_order(const View& view) {
  Shape order = identity_order(view.dims());
  const auto counts = [&](int i) { return view.shape[order[i]] > 1 && view.strides[order[i]] > 0; };
  for (int i = 0; i < order.dims(); ++i) {
    for (int j = i + 1; j < order.dims() && counts(i); ++j) {
      if (counts(j) && view.strides[order[j]] > view.strides[order[i]]) {
        std::swap(order[i], order[j]);
      }
    }
  }
  return order;
}

/// Whether `strides` address the same elements as the view's own. That is always so for an empty
/// view.
inline bool has_strides(const View& view, const Shape& strides) {
  for (int d = 0; d < view.dims(); ++d) {
    if (view.shape[d] > 1 && view.strides[d] != strides[d]) return view.numel() == 0;
  }
  return true;
}

inline bool is_row_major(const View& view) {
  std::int64_t stride = 1;
  for (int d = view.dims() - 1; d >= 0; --d) {
    if (view.shape[d] > 1 && view.strides[d] != stride) return view.numel() == 0;
    stride *= view.shape[d];
  }
  return true;
}

/// Returns dense strides that keep the order in which `view`'s dimensions lie in memory.
inline Shape dense_strides_like(const View& view) {
  return strides_in_order(view.shape, memory_order(view));
}

/// Whether the elements fill one block of memory, each once, in whatever order.
inline bool is_dense(const View& view) {
  return is_row_major(view) || has_strides(view, dense_strides_like(view));
}

/// Returns the first dimension along which the view repeats an element, as after `expand`, or -1.
inline int repeating_dim(const View& view) {
  for (int d = 0; d < view.dims(); ++d) {
    if (view.shape[d] > 1 && view.strides[d] == 0) return d;
  }
  return -1;
}

/// Returns the number of bytes from the start of the first element to the end of the last.
inline std::size_t extent_bytes(const View& view) {
  if (view.numel() == 0) return 0;
  std::int64_t last = 0;
  for (int d = 0; d < view.dims(); ++d) last += (view.shape[d] - 1) * view.strides[d];
  return static_cast<std::size_t>(last + 1) * size_of(view.dtype);
}

// The functions below change a view in place. They do not check their arguments.

inline void advance_view(View& view, std::int64_t elements) {
  if (view.data == nullptr) return;
  view.data = view.as<std::byte>() + elements * static_cast<std::int64_t>(size_of(view.dtype));
}

inline void narrow_view(View& view, int dim, std::int64_t start, std::int64_t length) {
  view.shape[dim] = length;
  if (view.numel() > 0) advance_view(view, start * view.strides[dim]);
}

inline void permute_view(View& view, const Shape& order) {
  const View before = view;
  for (int d = 0; d < order.dims(); ++d) {
    view.shape[d] = before.shape[order[d]];
    view.strides[d] = before.strides[order[d]];
  }
}

/// Broadcasts to `shape`, with stride 0 along what is repeated.
inline void expand_view(View& view, const Shape& shape) {
  while (view.dims() < shape.dims()) {
    view.shape.insert(0, 1);
    view.strides.insert(0, 0);
  }
  for (int d = 0; d < shape.dims(); ++d) {
    if (view.shape[d] != shape[d]) view.strides[d] = 0;
  }
  view.shape = shape;
}

}  // namespace lockstep::detail
