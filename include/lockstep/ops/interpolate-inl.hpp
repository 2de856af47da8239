#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/ops/interpolate.hpp"
#include "lockstep/ops/pad.hpp"
#include "lockstep/ops/windows.hpp"

namespace lockstep::detail {

/// How one dimension is resized.
struct Rescaling {
  std::int64_t size;
  /// The input's elements per element of the result. It is a float, as in PyTorch, because its
  /// rounding decides which pixel is nearest.
  float step;
};

inline Rescaling rescaling(const Shape& shape, int dim, const InterpolateOptions& options) {
  const bool has_size = !options.size.empty();
  const int index = options.size.size() + options.scale_factor.size() == 1 ? 0 : dim - 2;
  const auto from = static_cast<double>(shape[dim]);
  const double to = has_size ? static_cast<double>(options.size[index])
                             : std::floor(from * options.scale_factor[index]);
  if (!(from >= 1 && to >= 1 && to < 0x1p31)) {
    fail<ShapeError>("interpolate: dimension ", dim, " of ", shape, " would get size ", to,
                     "; both sizes must be from 1 to 2^31 - 1");
  }
  const bool is_exact = has_size || to == from || to == 2 * from;
  return {static_cast<std::int64_t>(to), is_exact
                                             ? static_cast<float>(from) / static_cast<float>(to)
                                             : static_cast<float>(1 / options.scale_factor[index])};
}

inline std::vector<std::int64_t> nearest_positions(std::int64_t size, const Rescaling& to) {
  std::vector<std::int64_t> positions(to.size);
  for (std::int64_t i = 0; i < to.size; ++i) {
    positions[i] = std::min(static_cast<std::int64_t>(static_cast<float>(i) * to.step), size - 1);
  }
  return positions;
}

/// Returns n if `positions` just repeats each of `size` elements n times in order, and otherwise 0.
inline std::int64_t repeats_in(const std::vector<std::int64_t>& positions, std::int64_t size) {
  if (std::ssize(positions) % size != 0) return 0;
  const std::int64_t repeats = std::ssize(positions) / size;
  for (std::int64_t i = 0; i < std::ssize(positions); ++i) {
    if (positions[i] != i / repeats) return 0;
  }
  return repeats;
}

LOCKSTEP_INLINE Var interpolate(const Var& x, const InterpolateOptions& options) {
  constexpr const char* name = "interpolate";
  if (options.mode != "nearest") fail(name, ": there is no mode '", options.mode, "'; use nearest");
  if (options.size.empty() == options.scale_factor.empty()) {
    fail(name, ": give exactly one of size and scale_factor");
  }
  const auto given = static_cast<int>(options.size.size() + options.scale_factor.size());
  if (x.dims() < 3 || (given != 1 && given != x.dims() - 2)) {
    fail<ShapeError>(name, ": the input has shape ", x.shape(), " and ", given,
                     " sizes or factors are given; give [batch, channels, ...], ",
                     "and one for each further dimension");
  }
  std::vector<std::vector<std::int64_t>> positions;
  for (int d = 2; d < x.dims(); ++d) {
    positions.push_back(nearest_positions(x.shape()[d], rescaling(x.shape(), d, options)));
  }
  const Sharding sharding = layer_sharding(name, x, 2, true);
  const Composite steps(name);
  // Enlarging images by whole factors is a strided copy, which needs no tensor of indices.
  if (x.dims() == 4) {
    const Pair from = image_size(x.shape());
    const Pair repeats(repeats_in(positions[0], from.height), repeats_in(positions[1], from.width));
    if (repeats.height > 0 && repeats.width > 0) {
      const Pair to(from.height * repeats.height, from.width * repeats.width);
      return with_sharding(spread_over_windows(x, {repeats, repeats, from}, to), sharding);
    }
  }
  Var result = x;
  for (int d = 2; d < x.dims(); ++d) result = resampled(result, d, positions[d - 2]);
  return with_sharding(std::move(result), sharding);
}

}  // namespace lockstep::detail
