#pragma once

#include <algorithm>
#include <bit>
#include <utility>

#include "lockstep/backend/cpu/simd.hpp"
#include "lockstep/backend/cpu/vector.hpp"

namespace lockstep::detail::cpu {

/// Transposes a square of `Lanes` by `Lanes` elements in registers, by interleaving the first half
/// of the rows with the second half log2(Lanes) times.
template <class T, int Lanes>
LOCKSTEP_IN_LOOP inline void transpose_square(T* to, Index to_step, const T* from,
                                              Index from_step) {
  using V = Vector<T, Lanes>;
  constexpr int half = Lanes / 2;
  V rows[Lanes];
  unrolled<Lanes>([&](int i) LOCKSTEP_IN_LOOP { rows[i] = V::load(from + i * from_step); });
  unrolled<std::countr_zero(unsigned{Lanes})>([&](int) LOCKSTEP_IN_LOOP {
    V zipped[Lanes];
    unrolled<half>([&](int i) LOCKSTEP_IN_LOOP {
      constexpr std::make_integer_sequence<int, Lanes> all;
      zipped[2 * i] = rows[i].template zip<0>(rows[half + i], all);
      zipped[2 * i + 1] = rows[i].template zip<half>(rows[half + i], all);
    });
    unrolled<Lanes>([&](int i) LOCKSTEP_IN_LOOP { rows[i] = zipped[i]; });
  });
  unrolled<Lanes>([&](int i) LOCKSTEP_IN_LOOP { rows[i].store(to + i * to_step); });
}

template <class T, int Lanes>
LOCKSTEP_IN_LOOP inline void transpose_in(T* to, Index to_step, const T* from, Index from_step,
                                          Index rows, Index columns) {
  if (rows < Lanes || columns < Lanes) {
    if constexpr (Lanes > 4) {
      transpose_in<T, Lanes / 2>(to, to_step, from, from_step, rows, columns);
    } else {
      for (Index j = 0; j < columns; ++j) {
        for (Index i = 0; i < rows; ++i) to[j * to_step + i] = from[i * from_step + j];
      }
    }
    return;
  }
  // A strip reads few enough rows for the hardware prefetcher to follow them all. Where a size is
  // not a multiple of `Lanes`, the last square overlaps its neighbour.
  constexpr Index strip = 16;
  for (Index first = 0; first < rows; first += strip) {
    for (Index column = 0; column < columns; column += Lanes) {
      const Index j = std::min(column, columns - Lanes);
      for (Index row = first; row < std::min(first + strip, rows); row += Lanes) {
        const Index i = std::min(row, rows - Lanes);
        transpose_square<T, Lanes>(to + j * to_step + i, to_step, from + i * from_step + j,
                                   from_step);
      }
    }
  }
}

/// Sets `to[j * to_step + i] = from[i * from_step + j]`, for i below `rows` and j below `columns`.
template <class T>
void transpose(T* to, Index to_step, const T* from, Index from_step, Index rows, Index columns) {
  with_lanes<T, sizeof(T) == 4 ? 64 : 16>([=]<int Lanes>() LOCKSTEP_IN_LOOP {
    transpose_in<T, Lanes>(to, to_step, from, from_step, rows, columns);
  });
}

}  // namespace lockstep::detail::cpu
