#pragma once

#include <cstddef>

#include "lockstep/tensor/checks.hpp"
#include "lockstep/tensor/creation.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var from_host(const void* values, std::size_t count, const Shape& shape,
                              DType dtype, Device device) {
  if (static_cast<std::size_t>(checked_numel("tensor", shape)) != count) {
    fail<ShapeError>("tensor: shape ", shape, " has ", shape.numel(), " elements but ", count,
                     " values were given; the two must be equal");
  }
  const Array array = empty_array(shape, dtype, device);
  if (count > 0) array.queue().upload(array.data, values, extent_bytes(array));
  return observed("tensor", Var(array, creation_sharding()));
}

LOCKSTEP_INLINE Var full(const char* operation, const Shape& shape, Scalar value, DType dtype,
                         Device device) {
  checked_numel(operation, shape);
  check_fits(operation, value, dtype);
  return observed(operation, Var(full_array(shape, value, dtype, device), creation_sharding()));
}

LOCKSTEP_INLINE Sharding sharding_like(const Var& prototype) {
  if (!tracks_sharding()) return {};
  const Sharding::Kind kind = prototype.sharding().kind;
  return kind == Sharding::partial ? Sharding{.kind = Sharding::local} : prototype.sharding();
}

LOCKSTEP_INLINE Var full_like(const Var& prototype, Scalar value) {
  check_fits("full_like", value, prototype.dtype());
  const Array array = empty_array_like(prototype.array(), prototype.dtype());
  array.queue().fill(array, value);
  return observed("full_like", Var(array, sharding_like(prototype)));
}

}  // namespace lockstep::detail
