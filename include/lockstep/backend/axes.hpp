#pragma once

#include <cstdint>
#include <initializer_list>

#include "lockstep/core/shape.hpp"

namespace lockstep::detail {

/// One loop of a kernel that walks several strided arrays of one shape together.
struct Axis {
  static constexpr int max_arrays = 4;

  std::int64_t size;
  std::int64_t strides[max_arrays];
};

/// Writes the fewest loops that cover `shape` to `axes`, innermost first, and returns their number,
/// which is 0 for a single element. `arrays` holds each array's strides, where null means all
/// zeros. The loops follow the memory order of the first array, and dimensions that are contiguous
/// with each other in every array share a loop.
inline int merged_axes(Axis (&axes)[max_dims], const Shape& shape,
                       std::initializer_list<const Shape*> arrays) {
  // The key of stride 0 wraps around to the largest value, so a broadcast axis is the outermost.
  const auto sort_key = [](const Axis& axis) {
    return static_cast<std::uint64_t>(axis.strides[0] - 1);
  };
  int count = 0;
  for (int d = shape.dims() - 1; d >= 0; --d) {
    if (shape[d] == 1) continue;
    Axis axis{shape[d], {}};
    std::int64_t* stride = axis.strides;
    for (const Shape* strides : arrays) *stride++ = strides != nullptr ? (*strides)[d] : 0;
    int at = count++;
    for (; at > 0 && sort_key(axes[at - 1]) > sort_key(axis); --at) axes[at] = axes[at - 1];
    axes[at] = axis;
  }
  int last = 0;
  for (int a = 1; a < count; ++a) {
    bool continues = true;
    for (int i = 0; i < Axis::max_arrays; ++i) {
      continues = continues && axes[a].strides[i] == axes[last].strides[i] * axes[last].size;
    }
    if (continues) {
      axes[last].size *= axes[a].size;
    } else {
      axes[++last] = axes[a];
    }
  }
  return count > 0 ? last + 1 : 0;
}

}  // namespace lockstep::detail
