#pragma once

#include <cstdint>
#include <type_traits>

#include "lockstep/ops/reshape.hpp"
#include "lockstep/sharding/rules.hpp"
#include "lockstep/tensor/checks.hpp"

// Checks and layout helpers that convolutions, pooling and norms have in common.
namespace lockstep::detail {

/// An optional argument, from which the element type is not deduced, so that `{}` leaves it out.
template <class T>
using OptionalTensor = std::type_identity_t<Tensor<T>>;

/// Checks that `x` has channels followed by `spatial` dimensions, and returns whether a batch
/// dimension comes before them.
inline bool has_batch_dim(const char* operation, const Var& x, int spatial) {
  if (x.dims() == spatial + 1 || x.dims() == spatial + 2) return x.dims() == spatial + 2;
  const char* tail = spatial == 1   ? "channels, length]"
                     : spatial == 2 ? "channels, height, width]"
                                    : "channels, depth, height, width]";
  fail<ShapeError>(operation, ": the input has shape ", x.shape(), "; give [batch, ", tail, " or [",
                   tail);
}

/// Throws unless both sides of `value` are at least `least`, and at most 2^31 - 1.
inline void check_at_least(const char* operation, const char* name, Pair value,
                           std::int64_t least) {
  constexpr std::int64_t most = (std::int64_t{1} << 31) - 1;
  for (const std::int64_t side : {value.height, value.width}) {
    if (side >= least && side <= most) continue;
    fail<ShapeError>(operation, ": ", name, " is ", side, "; it must be from ", least, " to ",
                     most);
  }
}

/// Throws unless `values` is undefined or has the shape [channels].
inline void check_one_per_channel(const char* operation, const char* name, const Var& values,
                                  std::int64_t channels) {
  if (!values.defined() || values.shape() == Shape(channels)) return;
  fail<ShapeError>(operation, ": ", name, " has shape ", values.shape(), " but there are ",
                   channels, " channels; it needs one value for each");
}

/// Returns `x` itself if it is channels-last, and otherwise a copy that is.
inline Var channels_last(const Var& x) {
  const Shape strides = channels_last_strides(x.shape());
  return has_strides(x.array(), strides) ? x : copy_with_strides("channels_last", x, strides);
}

/// Allocates channels-last memory with the type and device of `prototype`.
inline Array empty_channels_last(const Shape& shape, const Var& prototype) {
  checked_numel(public_name("tensor"), shape);
  return empty_array(shape, channels_last_strides(shape), prototype.dtype(), prototype.device());
}

/// Returns the values of an optional vector in dense memory, or an undefined array.
inline Array dense_if_defined(const Var& x) {
  return x.defined() ? as_row_major(x.array()) : Array{};
}

/// Undoes `unsqueeze`, as a step of a composite operation.
inline Var without_dim(const Var& x, int dim) {
  Shape shape = x.shape();
  shape.erase(dim);
  return reshaped("squeeze", x, shape);
}

inline Pair image_size(const Shape& shape) { return {shape[shape.dims() - 2], shape.back()}; }

/// Returns the number of rows or columns that a dilated kernel spans.
inline std::int64_t window_span(std::int64_t kernel, std::int64_t dilation) {
  return (kernel - 1) * dilation + 1;
}

}  // namespace lockstep::detail
