#pragma once

#include "lockstep/backend/cuda/kernels/runs.hpp"
#include "lockstep/backend/resampling.hpp"

namespace lockstep::detail::cuda {

/// Each thread sums the input pixels of one output pixel, for a pack of channels if those are
/// innermost. The gradient runs the same kernel with transposed bands, so it needs no atomics.
template <class T>
struct ResampleBody {
  static constexpr int lanes = lanes_of<T>;

  /// Gives the offsets in the output and of the input's plane, and then the output's row and
  /// column.
  Runs runs;
  T* out;
  Access out_access;
  const T* in;
  Access in_access;
  Index row_stride;
  Index column_stride;
  Band rows;
  Band columns;

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < runs.packs(); i += threads_in_grid()) {
      const PackOffsets<4> at = runs.locate<4>(i);
      const Band::Span down = rows.spans[at[2]];
      const Band::Span across = columns.spans[at[3]];
      const Wide<T>* row_weights = static_cast<const Wide<T>*>(rows.weights) + at[2] * rows.width;
      const Wide<T>* column_weights =
          static_cast<const Wide<T>*>(columns.weights) + at[3] * columns.width;
      const T* corner = in + at[1] + down.first * row_stride + across.first * column_stride;
      // A sum that starts at -0 keeps the sign of a zero that it copies.
      auto sums = repeated<lanes>(Wide<T>(down.count > 0 && across.count > 0 ? -0.F : 0.F));
      LOCKSTEP_NO_UNROLL
      for (int r = 0; r < down.count; ++r) {
        LOCKSTEP_NO_UNROLL
        for (int c = 0; c < across.count; ++c) {
          const Wide<T> weight = row_weights[r] * column_weights[c];
          const Fetched<T> pixel =
              fetch(corner + r * row_stride + c * column_stride, at.count, in_access);
          LOCKSTEP_UNROLL
          for (int lane = 0; lane < lanes; ++lane) sums[lane] += weight * pixel[lane];
        }
      }
      store(out + at[0], at.count, out_access, converted<T>(sums));
    }
  }
};

inline void resample(const Launcher& launcher, const View& out, const View& in, const Band& rows,
                     const Band& columns) {
  if (out.numel() == 0) return;
  const Shape planes{in.strides[0], in.strides[1], 0, 0};
  const Shape down{0, 0, 1, 0};
  const Shape across{0, 0, 0, 1};
  Runs runs(out.shape, {&out.strides, &planes, &down, &across});
  with_floating(out.dtype, [&]<class T>() {
    if (runs.step(2) == 0 && runs.step(3) == 0) runs.set_lanes(lanes_of<T>);
    launcher.for_each(runs.packs(),
                      ResampleBody<T>{runs, out.as<T>(), runs.access(0, out), in.as<T>(),
                                      runs.access(1, in, in.strides[2] | in.strides[3]),
                                      in.strides[2], in.strides[3], rows, columns});
  });
}

}  // namespace lockstep::detail::cuda
