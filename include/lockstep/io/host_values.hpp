#pragma once

#include <string_view>

#include "lockstep/io/logged.hpp"

// Reads the values that logs, metrics and progress bars are given.
namespace lockstep::detail::io {

/// Returns a row-major copy in host memory, and waits for it. The host converts the elements, so
/// that a GPU needs no memory for a wider copy.
inline Array on_host(const Array& values, DType dtype) {
  return converted(values.device().is_cpu() ? values : transferred(values, Device()),
                   row_major_strides(values.shape), dtype);
}

inline bool is_on_gpu(const Term& value) {
  return value.tensor.defined() && !value.tensor.device().is_cpu();
}

/// Returns a number, or a tensor's only element, for which it waits.
inline double number_of(const Term& value) {
  if (!value.tensor.defined()) return value.number.as<double>();
  return *on_host(value.tensor.array(), DType::float64).as<double>();
}

inline void check_one_element(const char* operation, std::string_view name, const Term& value) {
  if (!value.tensor.defined() || value.tensor.numel() == 1) return;
  fail<ShapeError>(operation, ": '", name, "' has shape ", value.tensor.shape(),
                   ", and so is not a single number; reduce it first, as with mean");
}

}  // namespace lockstep::detail::io
