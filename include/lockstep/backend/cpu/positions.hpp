#pragma once

#include "lockstep/backend/cpu/runs.hpp"
#include "lockstep/backend/faults.hpp"
#include "lockstep/backend/math/indices.hpp"

// The kernels that turn masks and tuples of indices into positions.
namespace lockstep::detail::cpu {

inline void flat_index(const View& out, const View* outer, const View& index, Index size,
                       const char* operation) {
  if (out.numel() == 0) return;
  const Index none = 0;
  const Index* before = outer != nullptr ? outer->as<Index>() : &none;
  Runs runs(out.shape,
            {&out.strides, &index.strides, outer != nullptr ? &outer->strides : nullptr});
  const Index length = runs.length();
  const Index steps[] = {runs.step(0), runs.step(1), runs.step(2)};
  do {
    Index* to = out.as<Index>() + runs.offset(0);
    const Index* given = index.as<Index>() + runs.offset(1);
    const Index* from = before + runs.offset(2);
    for (Index i = 0; i < length; ++i) {
      const Index at = math::wrapped_index(given[i * steps[1]], size);
      if (at < 0 || at >= size) fail_index(operation, at, size);
      to[i * steps[0]] = from[i * steps[2]] * size + at;
    }
  } while (runs.next());
}

inline void nonzero(const View& out, const View& mask) {
  const Index count = out.shape[0];
  const int dims = mask.dims();
  const Index length = mask.shape.back();
  auto* rows = out.as<Index>();
  const bool* line = mask.as<bool>();
  Shape coordinates = Shape::filled(dims, 0);
  for (Index found = 0; found < count; line += length) {
    const Index first = found;
    // Every position is written, and only a true one is kept, so no branch depends on the mask.
    for (Index i = 0; i < length && found < count; ++i) {
      rows[found * dims + dims - 1] = i;
      found += line[i] ? 1 : 0;
    }
    for (int d = 0; d + 1 < dims; ++d) {
      const Index coordinate = coordinates[d];
      for (Index row = first; row < found; ++row) rows[row * dims + d] = coordinate;
    }
    for (int d = dims - 2; d >= 0 && ++coordinates[d] == mask.shape[d]; --d) coordinates[d] = 0;
  }
}

}  // namespace lockstep::detail::cpu
