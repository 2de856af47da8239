#pragma once

#include <algorithm>
#include <array>

#include "lockstep/backend/cpu/simd.hpp"

// Batch norm's loops over row-major matrices [rows, channels]. They process a few rows at a time,
// so that a channel's own values, such as its mean or its sum, are loaded and stored once for all
// of those rows.
namespace lockstep::detail::cpu {

inline constexpr int rows_together = 4;
/// Callers sum at most this many rows in the element type, and add those partial sums in double,
/// which keeps the rounding error small.
inline constexpr Index summed_rows = 128;

/// The matrices that a loop should prefetch. Unused entries are null.
template <class T>
using Prefetched = std::array<const T*, 3>;

/// Calls `step.template operator()<Rows>(first, c)` for each channel `c` of each group of `Rows`
/// rows. `first` is the offset of that channel in the group's first row.
template <class T, class Step>
void for_each_row_group(Index rows, Index channels, const Prefetched<T>& prefetched,
                        const Step& step) {
  vectorized<T>([=]() LOCKSTEP_IN_LOOP {
    Index row = 0;
    const auto take = [&]<int Rows>() LOCKSTEP_IN_LOOP {
      for (; row + Rows <= rows; row += Rows) {
        for (const T* matrix : prefetched) {
          if (matrix != nullptr) prefetch_ahead(matrix + row * channels, Rows * channels);
        }
        for_each_lane(channels, [&](Index c) LOCKSTEP_IN_LOOP {
          step.template operator()<Rows>(row * channels + c, c);
        });
      }
    };
    take.template operator()<rows_together>();
    take.template operator()<1>();
  });
}

/// Sets `out[i] = value(i, c)` for each element i, where c is its channel. `value` may read
/// `out[i]`.
template <class T, class Value>
void map_channels(T* out, Index rows, Index channels, const Prefetched<T>& prefetched,
                  const Value& value) {
  for_each_row_group<T>(
      rows, channels, prefetched, [=]<int Rows>(Index first, Index c) LOCKSTEP_IN_LOOP {
        T values[Rows];
        unrolled<Rows>([&](int r) LOCKSTEP_IN_LOOP { values[r] = value(first + r * channels, c); });
        unrolled<Rows>([&](int r) LOCKSTEP_IN_LOOP { out[first + r * channels] = values[r]; });
      });
}

template <class T>
struct TwoTerms {
  T first;
  T second;
};

/// Sums the `TwoTerms` that `terms(i, c)` returns over the elements i of each channel c. Writes the
/// sums to `sums`, which is [2, channels].
template <class T, class Terms>
void sum_channels(T* sums, Index rows, Index channels, const Prefetched<T>& prefetched,
                  const Terms& terms) {
  std::fill_n(sums, 2 * channels, T(0));
  for_each_row_group<T>(rows, channels, prefetched,
                        [=]<int Rows>(Index first, Index c) LOCKSTEP_IN_LOOP {
                          TwoTerms<T> few = terms(first, c);
                          unrolled<Rows - 1>([&](int r) LOCKSTEP_IN_LOOP {
                            const TwoTerms<T> next = terms(first + (r + 1) * channels, c);
                            few.first += next.first;
                            few.second += next.second;
                          });
                          sums[c] += few.first;
                          sums[channels + c] += few.second;
                        });
}

}  // namespace lockstep::detail::cpu
