#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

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
  if (!tracks_sharding() && context().replay == nullptr) return observed("tensor", Var(array));
  const std::string_view bytes(static_cast<const char*>(values), extent_bytes(array));
  const bool is_zero = bytes.find_first_not_of('\0') == std::string_view::npos;
  const std::size_t hash = std::hash<std::string_view>{}(bytes);
  note_number(static_cast<double>(hash));
  return observed("tensor", Var(array, constant_sharding("tensor", hash, is_zero)));
}

LOCKSTEP_INLINE Var empty(const Shape& shape, DType dtype, Device device) {
  return Var(empty_array(shape, dtype, device), filled_sharding("empty", shape, {}, true));
}

LOCKSTEP_INLINE Var full(const char* operation, const Shape& shape, Scalar value, DType dtype,
                         Device device) {
  checked_numel(operation, shape);
  check_fits(operation, value, dtype);
  const Sharding sharding = filled_sharding(operation, shape, {&value, 1}, value.as<double>() == 0);
  return observed(operation, Var(full_array(shape, value, dtype, device), sharding));
}

LOCKSTEP_INLINE Sharding sharding_like(const Var& prototype, Scalar value) {
  if (!tracks_sharding()) return {};
  const Sharding& own = prototype.sharding();
  if (own.kind == Sharding::shard || own.kind == Sharding::mixed) return own;
  const bool is_zero = value.as<double>() == 0;
  if (own.kind == Sharding::sample || own.kind == Sharding::local) {
    return {.kind = own.kind, .is_total = is_zero, .position = own.position, .cause = own.cause};
  }
  // The new values are not terms of a partial sum, so that gives a constant.
  Sharding sharding{.kind = own.kind == Sharding::replicate ? own.kind : Sharding::constant,
                    .is_captured = own.is_captured,
                    .is_expanded = own.is_expanded,
                    .is_zero = is_zero};
  add_host_value(sharding, "full_like", value.as<double>());
  add_host_value(sharding, "full_like", static_cast<double>(prototype.numel()));
  return sharding;
}

LOCKSTEP_INLINE Var full_like(const Var& prototype, Scalar value) {
  check_fits("full_like", value, prototype.dtype());
  const Array array = empty_array_like(prototype.array(), prototype.dtype());
  array.queue().fill(array, value);
  note_number(value.as<double>());
  return observed("full_like", Var(array, sharding_like(prototype, value)));
}

}  // namespace lockstep::detail
