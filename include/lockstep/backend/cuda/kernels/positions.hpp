#pragma once

#include "lockstep/backend/cuda/faults.hpp"
#include "lockstep/backend/cuda/kernels/runs.hpp"
#include "lockstep/backend/cuda/kernels/sort.hpp"
#include "lockstep/backend/math/indices.hpp"

// The kernels that turn masks and tuples of indices into positions.
namespace lockstep::detail::cuda {

struct FlatIndexBody {
  /// Gives the offsets in the output, in the indices and in `outer`.
  Runs runs;
  Index* out;
  const Index* indices;
  const Index* outer;  ///< It may be null.
  Index size;
  FaultSink faults;

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < runs.packs(); i += threads_in_grid()) {
      const PackOffsets<3> at = runs.locate<3>(i);
      const Index index = math::wrapped_index(indices[at[1]], size);
      const Index before = outer != nullptr ? outer[at[2]] : 0;
      out[at[0]] = faults.accepts(index, size) ? before * size + index : -1;
    }
  }
};

inline void flat_index(const Launcher& launcher, const View& out, const View* outer,
                       const View& index, Index size, const char* operation) {
  if (out.numel() == 0) return;
  const Shape* outer_strides = outer != nullptr ? &outer->strides : nullptr;
  const Index* before = outer != nullptr ? outer->as<Index>() : nullptr;
  const Runs runs(out.shape, {&out.strides, &index.strides, outer_strides});
  launcher.for_each(runs.packs(), FlatIndexBody{runs, out.as<Index>(), index.as<Index>(), before,
                                                size, index_faults(launcher.gpu(), operation)});
}

/// Turns row-major positions into coordinates.
struct UnravelBody {
  Index* out;
  const Index* positions;
  Index count;
  int dims;
  Divisor sizes[max_dims];

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < count; i += threads_in_grid()) {
      Index position = positions[i];
      for (int d = dims - 1; d >= 0; --d) out[i * dims + d] = sizes[d].divmod(position);
    }
  }
};

/// A stable sort brings the true elements to the front, in their order.
inline void nonzero(const Launcher& launcher, const View& out, const View& mask) {
  const View flat{mask.data, mask.dtype, Shape(mask.numel()), Shape(1)};
  const SortedLines sorted(launcher, flat, 0,
                           {.data = mask.data, .dtype = mask.dtype, .greatest_first = true});
  UnravelBody body{out.as<Index>(), sorted.lines().positions, out.shape[0], mask.dims(), {}};
  for (int d = 0; d < mask.dims(); ++d) body.sizes[d] = Divisor(mask.shape[d]);
  launcher.for_each(body.count, body);
}

}  // namespace lockstep::detail::cuda
