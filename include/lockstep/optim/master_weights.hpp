#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <optional>
#include <utility>

#include "lockstep/distributed/replicated_tensor.hpp"

// A parameter of reduced precision is trained through master weights in float, which every step
// rounds into it. Two other things change a parameter, and its master weights must follow both: a
// write, and a load.
namespace lockstep::detail {

/// Takes a write to `weight` into its master weights. An element that still equals its rounded
/// master weight keeps that, or a clamp after every step would discard all steps that are too small
/// to show in the weight.
inline void merge_write(const Array& master, const Array& weight) {
  const Array change =
      converted(converted(master, master.strides, weight.dtype), master.strides, master.dtype);
  const Array written = empty_array_like(master, master.dtype);
  copy_array(written, weight);
  map_into<math::Sub>(change, change, written);
  map_into<math::Where>(master, change, written, master);
}

/// Returns `AccumulateGrad::loaded_values` of a parameter's first copy, which keeps them for all.
inline std::optional<Array>& loaded_values_of(const Var& parameter) {
  return copies_of(parameter).front().leaf()->loaded_values;
}

/// Allocates host memory with the shape and layout of `model`. It bypasses the CPU devices'
/// allocators, whose caches would hold on to a whole model's worth after the first step.
inline Array empty_on_host(const View& model, DType dtype) {
  const auto bytes = static_cast<std::size_t>(model.numel()) * size_of(dtype);
  auto storage = std::make_shared<Storage>(Device(), ::operator new(bytes), bytes,
                                           [](void* data) { ::operator delete(data); });
  return {{storage->data(), dtype, model.shape, dense_strides_like(model)}, std::move(storage)};
}

/// Allocates host memory for the loaded values of `weight`.
inline Array empty_loaded_values(const Array& weight) {
  return empty_on_host(weight, wide(weight.dtype));
}

}  // namespace lockstep::detail
