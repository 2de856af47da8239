#pragma once

#include <cstdint>
#include <string>

#include "lockstep/ops/spatial.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Shape per_dimension(const char* operation, const char* name, const Shape& sizes,
                                    int spatial, std::int64_t least) {
  if (sizes.dims() != 1 && sizes.dims() != spatial) {
    fail<ShapeError>(operation, ": ", name, " is ", sizes, "; give one number",
                     spatial > 1 ? concat(", or ", spatial) : "");
  }
  for (const std::int64_t size : sizes) check_at_least(operation, name, size, least);
  return sizes.dims() == 1 ? Shape::filled(spatial, sizes[0]) : sizes;
}

LOCKSTEP_INLINE Shape last_sizes(const Shape& shape, int count) {
  Shape sizes;
  for (int d = shape.dims() - count; d < shape.dims(); ++d) sizes.push_back(shape[d]);
  return sizes;
}

LOCKSTEP_INLINE std::string sides(const Shape& sizes) {
  std::string text;
  for (const std::int64_t size : sizes) text += concat(text.empty() ? "" : ", ", size);
  return sizes.dims() > 1 ? concat("(", text, ")") : text;
}

}  // namespace lockstep::detail
