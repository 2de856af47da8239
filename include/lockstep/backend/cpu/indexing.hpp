#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <type_traits>

#include "lockstep/backend/cpu/copy.hpp"
#include "lockstep/backend/cpu/runs.hpp"
#include "lockstep/backend/cpu/scratch.hpp"
#include "lockstep/backend/cpu/sort.hpp"
#include "lockstep/backend/cpu/widened.hpp"
#include "lockstep/backend/faults.hpp"
#include "lockstep/backend/math/elementwise.hpp"
#include "lockstep/backend/math/indices.hpp"

namespace lockstep::detail::cpu {

/// Compares the elements as T, which is double for reals and int64_t for the other types, and so
/// holds every value exactly.
template <class T>
void top_indices_as(const View& out, const View& in, int dim, bool greatest, bool nan_wins) {
  const Index size = in.shape[dim];
  const Index k = out.shape[dim];
  const Scratch<T> values(size);
  const Scratch<Index> order(size);
  const bool nan_first = greatest || (nan_wins && k == 1);
  const auto precedes = [&](Index i, Index j) {
    const T a = values[i];
    const T b = values[j];
    if (math::is_nan(a) != math::is_nan(b)) return math::is_nan(a) == nan_first;
    if (math::is_nan(a) || a == b) return i < j;
    return (a > b) == greatest;
  };
  const bool sorts_all = k == size;
  const LineSorter sorter(sorts_all ? size : 0, greatest);
  const Mover load = mover(dtype_of<T>, in.dtype);
  Shape lines = in.shape;
  lines[dim] = 1;
  Runs runs(lines, {&out.strides, &in.strides});
  do {
    for (Index line = 0; line < runs.length(); ++line) {
      load(values.data(), 1, element_at(in, runs.offset(1) + line * runs.step(1)), in.strides[dim],
           size);
      if (sorts_all) {
        sorter.sort(order.data(), values.data());
      } else {
        std::iota(order.data(), order.data() + size, Index{0});
        std::partial_sort(order.data(), order.data() + k, order.data() + size, precedes);
      }
      move_run<Index, Index>(element_at(out, runs.offset(0) + line * runs.step(0)),
                             out.strides[dim], order.data(), 1, k);
    }
  } while (runs.next());
}

inline void top_indices(const View& out, const View& in, int dim, bool greatest, bool nan_wins) {
  if (out.numel() == 0) return;
  if (is_floating(in.dtype)) {
    top_indices_as<double>(out, in, dim, greatest, nan_wins);
  } else {
    top_indices_as<std::int64_t>(out, in, dim, greatest, nan_wins);
  }
}

/// Calls `visit(offset in plain, offset in indexed)` for each element of `plain`, which has
/// `index`'s shape. Along `dim`, the position in `indexed` is the one that `index` holds.
template <class Visit>
void for_each_indexed(const View& plain, const View& indexed, int dim, const View& index,
                      const char* operation, const Visit& visit) {
  if (plain.numel() == 0) return;
  const Index size = indexed.shape[dim];
  const Index stride = indexed.strides[dim];
  Shape across = indexed.strides;
  across[dim] = 0;
  Runs runs(plain.shape, {&plain.strides, &across, &index.strides});
  const Index length = runs.length();
  const Index plain_step = runs.step(0);
  const Index across_step = runs.step(1);
  const Index index_step = runs.step(2);
  const auto checked = [=](Index at) {
    if (at < 0 || at >= size) fail_index(operation, at, size);
    return at * stride;
  };
  do {
    const Index* at = index.as<Index>() + runs.offset(2);
    const Index first = runs.offset(0);
    const Index line = runs.offset(1);
    if (index_step == 0 && plain_step == 1 && across_step == 1) {
      // Whole rows move, in a loop that the compiler can vectorise.
      const Index row = line + checked(*at);
      for (Index i = 0; i < length; ++i) visit(first + i, row + i);
    } else {
      for (Index i = 0; i < length; ++i) {
        visit(first + i * plain_step, line + i * across_step + checked(at[i * index_step]));
      }
    }
  } while (runs.next());
}

inline void gather(const View& out, const View& in, int dim, const View& index,
                   const char* operation) {
  with_element(out.dtype, [&]<class T>() {
    for_each_indexed(out, in, dim, index, operation,
                     [to = out.as<T>(), from = in.as<T>()](Index i, Index j) { to[i] = from[j]; });
  });
}

/// Adds to `sums`, which is not of reduced precision.
inline void add_indexed(const View& sums, const View& in, int dim, const View& index,
                        const char* operation) {
  const WideInput terms(&in);
  with_element(sums.dtype, [&]<class T>() {
    if constexpr (std::is_same_v<T, Wide<T>>) {
      for_each_indexed(terms, sums, dim, index, operation,
                       [to = sums.as<T>(), from = terms.as<T>()](Index i, Index j) {
                         to[j] = math::accumulated(to[j], from[i]);
                       });
    }
  });
}

inline void scatter_add(const View& out, const View& in, int dim, const View& index,
                        const char* operation) {
  const WideOutput sums(&out);
  fill(sums, 0);
  add_indexed(sums, in, dim, index, operation);
}

inline void put(const View& out, const View& in, int dim, const View& index, bool accumulates,
                const char* operation) {
  if (accumulates) {
    const WideOutput sums(&out);
    if (sums.dtype != out.dtype) copy(sums, out);
    return add_indexed(sums, in, dim, index, operation);
  }
  with_element(out.dtype, [&]<class T>() {
    for_each_indexed(in, out, dim, index, operation,
                     [to = out.as<T>(), from = in.as<T>()](Index i, Index j) { to[j] = from[i]; });
  });
}

}  // namespace lockstep::detail::cpu
