#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include "lockstep/nn/init.hpp"
#include "lockstep/nn/module.hpp"

// What layers share: how they check their sizes, make their parameters and print their options.
namespace lockstep::detail {

inline void check_layer_size(const char* layer, const char* name, std::int64_t size,
                             std::int64_t least = 0) {
  if (size < least) fail<ShapeError>(layer, ": ", name, " is ", size, "; give ", least, " or more");
}

template <class T>
Parameter<T> uniform_parameter(const Shape& shape, std::int64_t fan) {
  return typed<T>(uniform_state(shape, dtype_of<T>, fan, false));
}

/// Channels-last, which is how convolutions read it.
template <class T>
Parameter<T> filter_parameter(const Shape& shape) {
  checked_numel("tensor", shape);
  return typed<T>(uniform_state(shape, dtype_of<T>, shape.product(1, shape.dims()), true));
}

/// Whether a layer has `forward_with_relu`, which `Sequential` calls in place of it and a ReLU.
/// Not inherited, since a derived layer may have a `forward` of its own.
template <class Layer>
inline constexpr bool fuses_relu = false;

/// For `extra_repr`: an option, unless it has its default.
template <class Value>
std::string setting(const char* name, const Value& value,
                    const std::type_identity_t<Value>& usual) {
  return value == usual ? "" : concat(", ", name, "=", value);
}

}  // namespace lockstep::detail
