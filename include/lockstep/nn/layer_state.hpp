#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include "lockstep/nn/init.hpp"
#include "lockstep/nn/module.hpp"

// Helpers with which layers check their sizes, make their parameters and print their options.
namespace lockstep::detail {

inline void check_layer_size(const char* layer, const char* name, std::int64_t size,
                             std::int64_t least = 0) {
  if (size < least) fail<ShapeError>(layer, ": ", name, " is ", size, "; give ", least, " or more");
}

template <class T>
Parameter<T> uniform_parameter(const Shape& shape, std::int64_t fan) {
  return typed<T>(uniform_state(shape, dtype_of<T>, fan, false));
}

/// Makes a convolution's weight. Its memory is channels-last, the layout that convolutions read.
template <class T>
Parameter<T> filter_parameter(const Shape& shape) {
  checked_numel("tensor", shape);
  return typed<T>(uniform_state(shape, dtype_of<T>, shape.product(1, shape.dims()), true));
}

/// Whether a layer has `forward_with_relu`, which `Sequential` calls when a ReLU follows the layer.
/// A derived class does not inherit this trait, since it may have a `forward` of its own.
template <class Layer>
inline constexpr bool fuses_relu = false;

/// Formats an option for `extra_repr` as ", name=value". Returns "" if it has its default value.
template <class Value>
LOCKSTEP_COLD std::string setting(const char* name, const Value& value,
                                  const std::type_identity_t<Value>& default_value) {
  return value == default_value ? "" : concat(", ", name, "=", value);
}

}  // namespace lockstep::detail
