#pragma once

#include "lockstep/backend/cuda/kernels/runs.hpp"
#include "lockstep/backend/cuda/kernels/tiling.hpp"

namespace lockstep::detail::cuda {

/// Copies between layouts whose innermost dimensions differ. Each block transposes a square tile in
/// shared memory, so that both the reads and the writes are coalesced.
template <class Word>
struct TransposeBody {
  static constexpr int side = warp_lanes;
  /// One column of padding spreads each column of a tile over all banks of shared memory.
  static constexpr int pitch = side + 1;

  Runs planes;
  Word* out;
  const Word* in;
  Index rows;     ///< The size of the dimension that is innermost in `out`.
  Index columns;  ///< The size of the dimension that is innermost in `in`.
  Index row_stride;
  Index column_stride;
  Divisor tiles_down;
  Divisor tiles_across;

  __device__ void operator()() const {
    Word* tile = shared_cells<Word>();
    const int lane = static_cast<int>(threadIdx.x) % side;
    const int warp = static_cast<int>(threadIdx.x) / side;
    Index plane = blockIdx.x;
    const Index left = tiles_across.divmod(plane) * side;
    const Index top = tiles_down.divmod(plane) * side;
    const PackOffsets<2> at = planes.locate<2>(plane);
    LOCKSTEP_UNROLL
    for (int first = 0; first < side; first += block_threads / side) {
      const int row = first + warp;
      if (top + row < rows && left + lane < columns) {
        tile[row * pitch + lane] = in[at[1] + (top + row) * row_stride + left + lane];
      }
    }
    __syncthreads();
    LOCKSTEP_UNROLL
    for (int first = 0; first < side; first += block_threads / side) {
      const int column = first + warp;
      if (top + lane < rows && left + column < columns) {
        out[at[0] + (left + column) * column_stride + top + lane] = tile[lane * pitch + column];
      }
    }
  }
};

/// Returns the dimension of stride 1 if it is long enough to fill half a tile, and otherwise -1.
inline int long_adjacent_dim(const View& view) {
  for (int d = 0; d < view.dims(); ++d) {
    if (view.strides[d] == 1 && view.shape[d] >= warp_lanes / 2) return d;
  }
  return -1;
}

/// Merges each pair of neighbouring dimensions that is contiguous in both views.
inline void merge_dimensions(View& a, View& b) {
  for (int d = a.dims() - 1; d > 0; --d) {
    const auto continues = [&](const View& view) {
      return view.strides[d - 1] == view.strides[d] * view.shape[d];
    };
    if (!continues(a) || !continues(b)) continue;
    for (View* view : {&a, &b}) {
      view->shape[d] *= view->shape[d - 1];
      view->shape.erase(d - 1);
      view->strides.erase(d - 1);
    }
  }
}

/// Queues the copy if `TransposeBody` suits it, and returns whether it did.
inline bool try_transpose(const Launcher& launcher, View out, View in) {
  if (out.dtype != in.dtype) return false;
  merge_dimensions(out, in);
  const int down = long_adjacent_dim(out);
  const int across = long_adjacent_dim(in);
  if (down < 0 || across < 0 || down == across) return false;
  const Runs planes(with_entry(with_entry(out.shape, down, 1), across, 1),
                    {&out.strides, &in.strides});
  with_word(out.dtype, [&]<class Word>() {
    using Body = TransposeBody<Word>;
    const Body body{planes,
                    out.as<Word>(),
                    in.as<Word>(),
                    out.shape[down],
                    out.shape[across],
                    in.strides[down],
                    out.strides[across],
                    Divisor(ceil_div(out.shape[down], Body::side)),
                    Divisor(ceil_div(out.shape[across], Body::side))};
    launcher.launch(planes.packs() * body.tiles_down.value * body.tiles_across.value, 1,
                    shared_header_bytes + Body::side * Body::pitch * sizeof(Word), body);
  });
  return true;
}

}  // namespace lockstep::detail::cuda
