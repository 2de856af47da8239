#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "lockstep/autograd/plan.hpp"

// Adding a term to a gradient is a pass over memory. In two cases the engine holds a term back
// instead, in `InputBuffer::held`. Slices that already lie side by side in memory become one view,
// and the second of two terms goes to a derivative that adds it in its own kernel.
namespace lockstep::detail {

/// Extends the slice `held` by `part`, if that comes just before it both in the tensor and in
/// memory. Backward reaches the parts of a `split` or `unbind` in that order.
inline bool try_extend(Contribution& held, const Contribution& part) {
  const int dim = part.dim;
  Array first = part.value.array();
  const Array& rest = held.value.array();
  if (dim < 0 || dim != held.dim || part.start + first.shape[dim] != held.start ||
      first.storage != rest.storage || first.dtype != rest.dtype || first.numel() == 0 ||
      rest.numel() == 0) {
    return false;
  }
  const std::int64_t gap = (rest.as<std::byte>() - first.as<std::byte>()) /
                           static_cast<std::int64_t>(size_of(first.dtype));
  Shape strides = first.strides;
  strides[dim] = gap / first.shape[dim];
  if (gap <= 0 || gap % first.shape[dim] != 0 || !has_strides(first, strides) ||
      !has_strides(rest, strides)) {
    return false;
  }
  first.strides = strides;
  first.shape[dim] += rest.shape[dim];
  held = {Var(std::move(first)), dim, part.start};
  return true;
}

/// Moves `part` to `buffer.held` and returns true, if it need not be added to the gradient of this
/// result of `node` now.
inline bool try_hold(InputBuffer& buffer, const Node& node, const ResultInfo& result,
                     Contribution& part) {
  if (buffer.held.value.defined()) {
    if (!try_extend(buffer.held, part)) return false;
    ++buffer.arrived;
    const int dim = part.dim;
    if (buffer.held.value.shape()[dim] == result.shape[dim]) buffer.held.dim = -1;
    return true;
  }
  const bool is_first_slice = part.dim >= 0 && !buffer.grad.defined();
  const bool is_addend = node.takes_addend && part.dim < 0 && buffer.contributions == 2 &&
                         buffer.grad.defined() && buffer.grad.dtype() == result.dtype &&
                         part.value.dtype() == result.dtype;
  if (!is_first_slice && !is_addend) return false;
  buffer.held = std::move(part);
  return true;
}

}  // namespace lockstep::detail
