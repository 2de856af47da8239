#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/ops/borders.hpp"
#include "lockstep/ops/indexing.hpp"
#include "lockstep/ops/pad.hpp"
#include "lockstep/tensor/creation.hpp"

namespace lockstep::detail {

/// Adds `before[d]` and `after[d]` elements of `value` along each dimension, and crops where they
/// are negative. Its derivative is therefore the same function with the amounts negated. The result
/// keeps the layout of `x`, and the caller sets its sharding.
inline Var padded(const Var& x, Shape before, Shape after, Scalar value = 0) {
  Shape shape = x.shape();
  for (int d = 0; d < x.dims(); ++d) shape[d] += before[d] + after[d];
  checked_numel(public_name("pad"), shape);
  const Shape strides = strides_in_order(shape, memory_order(x.array()));
  const Array out = empty_array(shape, strides, x.dtype(), x.device());
  note_options(before, value.as<double>());
  View from = x.array();
  View to = out;
  for (int d = 0; d < x.dims(); ++d) {
    const std::int64_t cut = std::max<std::int64_t>(-before[d], 0);
    const std::int64_t kept = x.shape()[d] - cut + std::min<std::int64_t>(after[d], 0);
    narrow_view(from, d, cut, kept);
    narrow_view(to, d, before[d] + cut, kept);
    before[d] = -before[d];
    after[d] = -after[d];
  }
  if (to.shape != shape) out.queue().fill(out, value);
  out.queue().copy(to, from);
  Var result(out);
  record("pad", result, {x}, {},
         [before, after](BackwardContext& b) { b.set(0, padded(b.grad(), before, after)); });
  return result;
}

LOCKSTEP_INLINE Var padded_images(const Var& x, Pair before, Pair after) {
  if (before == Pair() && after == Pair()) return x;
  return padded(x, {0, 0, before.height, before.width}, {0, 0, after.height, after.width});
}

LOCKSTEP_INLINE Var resampled(const Var& x, int dim, const std::vector<std::int64_t>& positions) {
  const std::size_t count = positions.size();
  return index_select(x, dim, from_host(positions.data(), count, count, DType::int64, x.device()));
}

LOCKSTEP_INLINE void check_pad_mode(const char* operation, std::string_view mode,
                                    std::string_view plain) {
  if (mode == plain || mode == "reflect" || mode == "replicate" || mode == "circular") return;
  fail(operation, ": there is no padding mode '", mode, "'; use ", plain,
       ", reflect, replicate or circular");
}

/// Pads `x` with its own elements, which `mode` reflects, replicates or wraps around.
inline Var padded_with_own_elements(const Var& x, const Shape& before, const Shape& after,
                                    std::string_view mode) {
  Borders borders{before, after, Borders::mode_named(mode)};
  Shape cut_before = before;
  Shape cut_after = after;
  for (int d = 0; d < x.dims(); ++d) {
    cut_before[d] = std::min<std::int64_t>(before[d], 0);
    cut_after[d] = std::min<std::int64_t>(after[d], 0);
    borders.before[d] -= cut_before[d];
    borders.after[d] -= cut_after[d];
    const std::int64_t size = x.shape()[d];
    const std::int64_t most = mode == "reflect" ? size - 1 : size + cut_before[d] + cut_after[d];
    const std::int64_t added = std::max(before[d], after[d]);
    if ((mode != "replicate" || size == 0) && added > 0 && added > most) {
      fail<ShapeError>(public_name("pad"), ": dimension ", d, " of ", x.shape(), " is too short ",
                       "for ", added, " elements of ", mode,
                       " padding; pad less, or with a constant");
    }
  }
  if (borders.before == before && borders.after == after) return with_borders(x, borders);
  // As in PyTorch, only circular padding crops first, and wraps around what is kept.
  return mode == "circular" ? with_borders(padded(x, cut_before, cut_after), borders)
                            : padded(with_borders(x, borders), cut_before, cut_after);
}

LOCKSTEP_INLINE Var pad(const Var& x, const std::vector<std::int64_t>& amounts,
                        std::string_view mode, Scalar value) {
  const char* name = public_name("pad");
  check_pad_mode(name, mode, "constant");
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > 2 * std::ptrdiff_t{x.dims()}) {
    fail<ShapeError>(name, ": ", amounts.size(), " amounts do not fit an input of shape ",
                     x.shape(),
                     "; give two for each dimension to be padded, from the last one back");
  }
  check_fits(name, value, x.dtype());
  const bool is_zero = value.as<double>() == 0;
  if (mode != "constant" && !is_zero) fail(name, ": mode ", mode, " takes no value; leave it out");

  Sharding sharding = rowwise_sharding(name, x, is_zero);
  Shape before = Shape::filled(x.dims(), 0);
  Shape after = before;
  for (std::size_t i = 0; i < amounts.size(); i += 2) {
    const int dim = x.dims() - 1 - static_cast<int>(i / 2);
    before[dim] = amounts[i];
    after[dim] = amounts[i + 1];
    check_at_least(name, "an amount", {before[dim], after[dim]}, -x.shape()[dim]);
    if (before[dim] < 0 && after[dim] < 0 && -before[dim] - after[dim] > x.shape()[dim]) {
      fail<ShapeError>(name, ": amounts of ", before[dim], " and ", after[dim], " crop more than ",
                       "dimension ", dim, " of ", x.shape(), " has; crop less");
    }
    const bool is_sharded_dim = sharding.kind == Sharding::shard && sharding.dim == dim;
    if (is_sharded_dim && (before[dim] != 0 || after[dim] != 0)) sharding = sharding.mixed_by(name);
  }

  const Composite steps(name);
  return with_sharding(mode == "constant" ? padded(x, before, after, value)
                                          : padded_with_own_elements(x, before, after, mode),
                       sharding);
}

LOCKSTEP_INLINE Var pad2d(const char* layer, const Var& x, const Shape& amounts,
                          std::string_view mode) {
  has_batch_dim(layer, x, 2);
  if (amounts.dims() != 1 && amounts.dims() != 4) {
    fail<ShapeError>(layer, ": padding is ", amounts,
                     "; give one number, or {left, right, top, bottom}");
  }
  return pad(x, amounts.dims() == 1 ? Shape::filled(4, amounts[0]) : amounts, mode, 0);
}

}  // namespace lockstep::detail
