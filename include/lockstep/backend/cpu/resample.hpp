#pragma once

#include <algorithm>

#include "lockstep/backend/cpu/scratch.hpp"
#include "lockstep/backend/cpu/vector.hpp"
#include "lockstep/backend/cpu/widened.hpp"
#include "lockstep/backend/resampling.hpp"

// Resizes images row by row. The input rows of an output row are first summed into a buffer, which
// stays in the cache, and then that buffer's pixels are.
namespace lockstep::detail::cpu {

/// One row of a `Band`.
template <class T>
struct BandRow {
  Index first;
  Index count;
  const T* weights;

  LOCKSTEP_IN_LOOP BandRow(const Band& band, Index row)
      : first(band.spans[row].first),
        count(band.spans[row].count),
        weights(static_cast<const T*>(band.weights) + row * band.width) {}

  LOCKSTEP_IN_LOOP bool is_copy() const { return count == 1 && weights[0] == 1; }

  /// Returns the product with a vector whose elements are `step` apart.
  LOCKSTEP_IN_LOOP T times(const T* in, Index step) const {
    if (count == 0) return 0;
    T sum = weights[0] * in[first * step];
    for (Index k = 1; k < count; ++k) sum += weights[k] * in[(first + k) * step];
    return sum;
  }

  /// Writes the products with `length` such vectors, which lie side by side.
  template <int Lanes>
  LOCKSTEP_IN_LOOP void multiply(T* out, const T* in, Index step, Index length) const {
    Index i = 0;
    for (; count > 0 && i + Lanes <= length; i += Lanes) {
      const T* terms = in + first * step + i;
      auto sum = Vector<T, Lanes>::load(terms) * weights[0];
      for (Index k = 1; k < count; ++k) {
        sum.add_product(weights[k], Vector<T, Lanes>::load(terms + k * step));
      }
      sum.store(out + i);
    }
    for (; i < length; ++i) out[i] = times(in + i, step);
  }
};

/// Resizes one image whose pixels each have `depth` adjacent elements. `to` is dense.
template <class T>
struct ImageResampling {
  Band rows;
  Band columns;
  Pair size;  ///< The result's.
  Index width;
  Index depth;
  Index row_step;
  Index pixel_step;
  T* buffer;

  template <int Lanes>
  LOCKSTEP_IN_LOOP void run(T* to, const T* from) const {
    const Index length = size.width * depth;
    const Index joined = pixel_step == depth ? width : 1;
    Index copied = -1;  // The input row that the previous output row was made from alone.
    for (Index y = 0; y < size.height; ++y, to += length) {
      const BandRow<T> row(rows, y);
      if (row.is_copy() && row.first == copied) {
        std::copy_n(to - length, length, to);
        continue;
      }
      copied = row.is_copy() ? row.first : -1;
      for (Index x = 0; copied < 0 && x < width; x += joined) {
        row.template multiply<Lanes>(buffer + x * depth, from + x * pixel_step, row_step,
                                     joined * depth);
      }
      const T* line = copied < 0 ? buffer : from + copied * row_step;
      const Index step = copied < 0 ? depth : pixel_step;
      if (depth == 1) {
        for (Index x = 0; x < size.width; ++x) to[x] = BandRow<T>(columns, x).times(line, 1);
        continue;
      }
      for (Index x = 0; x < size.width; ++x) {
        BandRow<T>(columns, x).template multiply<Lanes>(to + x * depth, line, step, depth);
      }
    }
  }
};

template <class T>
void resample_as(const View& out, const View& in, const Band& rows, const Band& columns) {
  const Index channels = in.shape[1];
  const Index depth = in.strides[1] == 1 && out.strides[1] == 1 ? channels : 1;
  const Scratch<T> buffer(in.shape[3] * depth);
  const ImageResampling<T> image{rows,          columns,      {out.shape[2], out.shape[3]},
                                 in.shape[3],   depth,        in.strides[2],
                                 in.strides[3], buffer.data()};
  for (Index n = 0; n < in.shape[0]; ++n) {
    for (Index c = 0; c < channels; c += depth) {
      T* to = out.as<T>() + n * out.strides[0] + c * out.strides[1];
      const T* from = in.as<T>() + n * in.strides[0] + c * in.strides[1];
      with_lanes<T, sizeof(T) == 4 ? 32 : 16>(
          [=]<int Lanes>() LOCKSTEP_IN_LOOP { image.template run<Lanes>(to, from); });
    }
  }
}

inline void resample(const View& out, const View& in, const Band& rows, const Band& columns) {
  if (out.numel() == 0) return;
  const WideOutput to(&out);
  const WideInput from(&in);
  with_wide(out.dtype, [&]<class T>() { resample_as<T>(to, from, rows, columns); });
}

}  // namespace lockstep::detail::cpu
