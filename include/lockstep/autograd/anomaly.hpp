#pragma once

#include <string>

#include "lockstep/backend/array.hpp"

namespace lockstep::detail {

/// Whether any element is NaN. This waits for the device, so only DetectAnomaly uses it.
inline bool has_nan(const Array& values) {
  if (!is_floating(values.dtype) || values.numel() == 0) return false;
  const Array greatest =
      empty_array(Shape::filled(values.dims(), 1), values.dtype, values.device());
  values.queue().reduce(Reduce::max, greatest, values);
  const Array wide_value = converted(greatest, greatest.strides, DType::float64);
  double value = 0;
  wide_value.queue().download(&value, wide_value.data, sizeof value);
  return math::is_nan(value);
}

[[noreturn]] inline void fail_anomaly(const char* operation, const char* what,
                                      const std::string* path) {
  fail(operation, ": DetectAnomaly found the first NaN in its ", what,
       path != nullptr ? ", in module " + *path : std::string(),
       "; check this operation's inputs, and the learning rate");
}

}  // namespace lockstep::detail
