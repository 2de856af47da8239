#pragma once

#include <cstdint>
#include <string_view>

#include "lockstep/ops/layer_checks.hpp"

// Padding with a tensor's own elements, and its adjoint. Each is the other's derivative. They copy
// the tensor once, however many dimensions are padded, and then work on the borders alone.
namespace lockstep::detail {

struct Borders {
  enum Mode : std::uint8_t { reflect, replicate, circular };

  /// A reflection up to this wide is taken a slice at a time, which is faster than reversing it.
  static constexpr std::int64_t thin = 8;

  Shape before;  ///< No amount is negative, or more than the mode allows.
  Shape after;
  Mode mode;

  static Mode mode_named(std::string_view name) {
    return name == "reflect" ? reflect : name == "replicate" ? replicate : circular;
  }

  /// Views `padded` without its borders along the dimensions from `first` on.
  Array interior(Array padded, int first = 0) const {
    for (int d = first; d < padded.dims(); ++d) {
      narrow_view(padded, d, before[d], padded.shape[d] - before[d] - after[d]);
    }
    return padded;
  }

  /// Calls `visit(border, source)` for the borders of `padded` along `dim`. `source` is the part
  /// that the border repeats. Both include the borders along the earlier dimensions.
  template <class Visit>
  void for_each(const Array& padded, int dim, const Visit& visit) const {
    const Array region = interior(padded, dim + 1);
    const std::int64_t begin = before[dim];
    const std::int64_t end = region.shape[dim] - after[dim];
    for (int side = 0; side < 2; ++side) {
      const std::int64_t count = side == 0 ? before[dim] : after[dim];
      if (count == 0) continue;
      const std::int64_t length = mode == replicate ? 1 : count;
      const std::int64_t edge = mode == reflect ? 1 : 0;
      const bool reads_front = (side == 0) != (mode == circular);
      const Array border = narrowed(region, dim, side == 0 ? 0 : end, count);
      const Array source =
          narrowed(region, dim, reads_front ? begin + edge : end - edge - length, length);
      if (mode != reflect || count > thin) {
        visit(border, source);
        continue;
      }
      for (std::int64_t i = 0; i < count; ++i) {
        visit(narrowed(border, dim, i, 1), narrowed(source, dim, count - 1 - i, 1));
      }
    }
  }

  /// Returns `part` in reverse order along `dim` if the mode reflects, and otherwise as it is.
  Array mirrored(const Array& part, int dim) const {
    if (mode != reflect || part.shape[dim] == 1) return part;
    Array out = empty_array_like(part, part.dtype);
    part.queue().copy(out, reversed_view(part, dim));
    return out;
  }
};

/// Returns the interior of `x`, with each element of the borders added to the one that it repeats.
inline Var without_borders(const Var& x, const Borders& borders);

/// The result keeps the layout of `x`, and the caller sets its sharding.
inline Var with_borders(const Var& x, const Borders& borders) {
  Shape shape = x.shape();
  for (int d = 0; d < x.dims(); ++d) shape[d] += borders.before[d] + borders.after[d];
  checked_numel(public_name("pad"), shape);
  const Array out =
      empty_array(shape, strides_in_order(shape, memory_order(x.array())), x.dtype(), x.device());
  note_options(borders.before, borders.mode);
  out.queue().copy(borders.interior(out), x.array());
  for (int d = 0; d < x.dims(); ++d) {
    borders.for_each(out, d, [&](const Array& border, const Array& source) {
      Array values = borders.mirrored(source, d);
      expand_view(values, border.shape);
      out.queue().copy(border, values);
    });
  }
  Var result(out);
  record("pad", result, {x}, {},
         [borders](BackwardContext& b) { b.set(0, without_borders(b.take_grad(), borders)); });
  return result;
}

inline Var without_borders(const Var& x, const Borders& borders) {
  const bool overwrites = !modes().record_graph && x.owns_memory_alone();
  const Array sums = overwrites ? recycled(x) : cloned(x.array());
  for (int d = x.dims() - 1; d >= 0; --d) {
    borders.for_each(sums, d, [&](const Array& border, const Array& source) {
      Array terms = borders.mirrored(border, d);
      if (terms.shape != source.shape) {
        terms = empty_array(source.shape, source.dtype, source.device());
        sums.queue().reduce(Reduce::sum, terms, border);
      }
      map_into<math::Add>(source, source, terms);
    });
  }
  Var result(borders.interior(sums));
  record("pad", result, {x}, {},
         [borders](BackwardContext& b) { b.set(0, with_borders(b.grad(), borders)); });
  return result;
}

}  // namespace lockstep::detail
