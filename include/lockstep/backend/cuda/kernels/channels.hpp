#pragma once

#include <algorithm>
#include <initializer_list>

#include "lockstep/backend/cuda/kernels/tiling.hpp"

namespace lockstep::detail::cuda {

/// Reads and writes row-major matrices [rows, channels] for batch norm. An item of the `Tiling` is
/// a pack of channels and a term is a row, so a thread keeps its channels' statistics in registers
/// while it goes down the rows.
template <class T>
struct Channels {
  static constexpr int lanes = lanes_of<T>;
  using W = Wide<T>;
  using Values = Pack<W, lanes>;

  Index size;
  Access access;

  Channels(const View& x, std::initializer_list<const void*> matrices)
      : size(x.shape[1]), access(row_access<T>(size, matrices)) {}

  /// There is always at least one block, which writes the statistics even of an empty input.
  static Tiling tile(const Launcher& launcher, const View& x) {
    return {launcher, std::max<Index>(ceil_div(x.shape[1], lanes), 1), x.shape[0], Adjacent::items};
  }

  /// One thread's pack of channels.
  struct Strip {
    Index first;
    int count;  ///< Zero in a thread that has no channels.
    Index size;
    bool is_packed;

    __device__ Fetched<T> read(const T* matrix, Index row) const {
      return fetch(matrix + row * size + first, count, {1, is_packed});
    }
    template <class U>
    __device__ void write(T* matrix, Index row, const Pack<U, lanes>& values) const {
      store(matrix + row * size + first, count, {1, is_packed}, converted<T>(values));
    }
    /// Loads this thread's channels from an array that has one element for each channel.
    template <class U>
    __device__ Values per_channel(const U* all) const {
      return converted<W>(load<lanes>(all + first, count, {}));
    }
  };

  __device__ Strip strip(const Tiling& tiling) const {
    const Index first = tiling.has_item() ? tiling.item() * lanes : 0;
    return {first, tiling.has_item() ? lanes_before(size, first, lanes) : 0, size,
            access.is_packed};
  }
};

/// Calls `use(read(row), row)` for this thread's rows. It starts `Batch` reads before it uses the
/// first, because one load at a time would leave memory bandwidth unused.
template <int Batch, class Read, class Use>
__device__ void for_each_row(const Tiling& tiling, const Read& read, const Use& use) {
  const Index stride = tiling.term_stride();
  Index row = tiling.first_term();
  for (; row + (Batch - 1) * stride < tiling.terms; row += Batch * stride) {
    decltype(read(row)) packs[Batch];
    LOCKSTEP_UNROLL
    for (int i = 0; i < Batch; ++i) packs[i] = read(row + i * stride);
    LOCKSTEP_UNROLL
    for (int i = 0; i < Batch; ++i) use(packs[i], row + i * stride);
  }
  LOCKSTEP_NO_UNROLL
  for (; row < tiling.terms; row += stride) use(read(row), row);
}

}  // namespace lockstep::detail::cuda
