#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "lockstep/backend/math/elementwise.hpp"
#include "lockstep/backend/registry.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail {

/// A view together with the storage that keeps its memory alive. It holds a tensor's values,
/// without a graph or a sharding. The functions below queue their work on the array's device, and
/// leave the checking of their arguments to the caller.
struct Array : View {
  std::shared_ptr<Storage> storage{};

  bool defined() const { return storage != nullptr; }
  Device device() const { return storage->device(); }
  Queue& queue() const { return queue_of(device()); }
  /// Returns null for an undefined array, which is how `Kernels` takes an absent argument.
  const View* if_defined() const { return defined() ? this : nullptr; }
};

/// Allocates an uninitialised array. `strides` must be dense.
inline Array empty_array(const Shape& shape, const Shape& strides, DType dtype, Device device,
                         Allocator& allocator) {
  const auto bytes = static_cast<std::size_t>(checked_numel("tensor", shape)) * size_of(dtype);
  const bool is_wide_real = dtype == DType::float32 || dtype == DType::float64;
  auto storage = std::make_shared<Storage>(device, allocator, bytes, is_wide_real);
  return {{storage->data(), dtype, shape, strides}, std::move(storage)};
}

inline Array empty_array(const Shape& shape, const Shape& strides, DType dtype, Device device) {
  return empty_array(shape, strides, dtype, device, queue_of(device));
}

inline Array empty_array(const Shape& shape, DType dtype, Device device) {
  checked_numel("tensor", shape);
  return empty_array(shape, row_major_strides(shape), dtype, device);
}

inline Array empty_array_like(const Array& model, DType dtype) {
  return empty_array(model.shape, dense_strides_like(model), dtype, model.device());
}

inline Array full_array(const Shape& shape, Scalar value, DType dtype, Device device) {
  Array result = empty_array(shape, dtype, device);
  result.queue().fill(result, value);
  return result;
}

/// Returns a copy on the same device, with the given dense strides and element type.
inline Array converted(const Array& in, const Shape& strides, DType dtype) {
  Array out = empty_array(in.shape, strides, dtype, in.device());
  out.queue().copy(out, in);
  return out;
}

inline Array cloned(const Array& in) { return converted(in, dense_strides_like(in), in.dtype); }

/// Returns an array that shares `in`'s memory if `in` already has these dense strides, and
/// otherwise a copy that has them.
inline Array with_strides(const Array& in, const Shape& strides) {
  if (!has_strides(in, strides)) return converted(in, strides, in.dtype);
  Array same = in;
  same.strides = strides;
  return same;
}

inline Array as_row_major(const Array& in) { return with_strides(in, row_major_strides(in.shape)); }

inline Array as_channels_last(const Array& in) {
  return with_strides(in, channels_last_strides(in.shape));
}

inline Array narrowed(Array array, int dim, std::int64_t start, std::int64_t length) {
  narrow_view(array, dim, start, length);
  return array;
}

/// Returns `view` with `dim` in reverse order. Only the input of `Kernels::copy` may be such a
/// view.
inline View reversed_view(View view, int dim) {
  if (view.numel() > 0) advance_view(view, (view.shape[dim] - 1) * view.strides[dim]);
  view.strides[dim] = -view.strides[dim];
  return view;
}

/// Adds dimensions of size 1 at the end until `view` has `dims`, so that it broadcasts along them.
inline View with_trailing_ones(View view, int dims) {
  while (view.dims() < dims) {
    view.shape.push_back(1);
    view.strides.push_back(0);
  }
  return view;
}

/// Returns the same memory as a row-major array of another shape. `array` must be dense.
inline Array relabelled(Array array, const Shape& shape) {
  array.shape = shape;
  array.strides = row_major_strides(shape);
  return array;
}

/// Copies bytes between any two devices. A copy from a GPU to the host waits for the GPU. Any other
/// copy that involves a GPU is queued.
inline void copy_bytes(Device to_device, void* to, Device from_device, const void* from,
                       std::size_t bytes) {
  if (bytes == 0) return;
  if (from_device.is_cpu()) {
    queue_of(to_device).upload(to, from, bytes);
  } else if (to_device.is_cpu()) {
    queue_of(from_device).download(to, from, bytes);
  } else {
    Queue& source = queue_of(from_device);
    queue_of(to_device).start_copy_from(to, source, from, bytes);
    source.join_copies();
  }
}

/// Returns a dense copy on another device, whose dimensions lie in the same order in memory.
inline Array transferred(const Array& in, Device device) {
  const Array dense = with_strides(in, dense_strides_like(in));
  Array out = empty_array(dense.shape, dense.strides, dense.dtype, device);
  copy_bytes(device, out.data, dense.device(), dense.data, extent_bytes(dense));
  return out;
}

/// Whether the two lie in the same block. Borrowed memory has a storage for each time that it was
/// borrowed, so there the addresses decide.
inline bool shares_memory(const Array& a, const Array& b) {
  if (a.storage == b.storage) return true;
  if (!a.storage->is_borrowed() && !b.storage->is_borrowed()) return false;
  const auto ends_before = [](const Storage& first, const Storage& second) {
    return std::less_equal<const void*>()(
        static_cast<const std::byte*>(first.data()) + first.bytes(), second.data());
  };
  return !ends_before(*a.storage, *b.storage) && !ends_before(*b.storage, *a.storage);
}

/// Copies `in` to `out`. The shapes must be equal, but devices, layouts and element types may
/// differ.
inline void copy_array(const Array& out, const Array& in) {
  if (out.device() == in.device()) {
    out.queue().copy(out, in);
  } else if (out.dtype == in.dtype && is_dense(out) && has_strides(in, out.strides)) {
    copy_bytes(out.device(), out.data, in.device(), in.data, extent_bytes(out));
  } else {
    out.queue().copy(out, transferred(in, out.device()));
  }
}

inline Operand operand(const View& view) { return {.view = &view}; }
inline Operand operand(Scalar constant) { return {.constant = constant}; }

/// Computes `out = F(inputs...)` elementwise. Each input is a view of `out`'s shape or a number.
template <class F, class... Inputs>
void map_into(const Array& out, const Inputs&... inputs) {
  static_assert(sizeof...(Inputs) == F::arity, "the function takes another number of operands");
  const Operand operands[] = {operand(inputs)...};
  out.queue().map(math::Functions::index_of<F>(), out, operands);
}

}  // namespace lockstep::detail
