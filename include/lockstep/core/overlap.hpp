#pragma once

#include <cstddef>

#include "lockstep/core/view.hpp"

namespace lockstep::detail {

/// Returns false only if the two surely share no element: they lie apart, or they are different
/// columns of one table.
inline bool may_overlap(const View& a, const View& b) {
  const bool a_is_first = a.data <= b.data;
  const View& first = a_is_first ? a : b;
  const View& second = a_is_first ? b : a;
  const auto gap = static_cast<std::size_t>(second.as<std::byte>() - first.as<std::byte>());
  if (second.numel() == 0 || gap >= extent_bytes(first)) return false;
  if (a.dims() == 0 || b.dims() == 0 || a.strides[0] != b.strides[0]) return true;
  const auto row_bytes = [](View view) {
    view.shape[0] = 1;
    return extent_bytes(view);
  };
  const auto pitch = static_cast<std::size_t>(a.strides[0]) * size_of(a.dtype);
  return row_bytes(first) > gap || gap + row_bytes(second) > pitch;
}

}  // namespace lockstep::detail
