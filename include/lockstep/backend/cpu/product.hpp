#pragma once

#include <algorithm>

#include "lockstep/backend/cpu/operands.hpp"
#include "lockstep/backend/cpu/vector.hpp"

// The blocked matrix product that convolutions and matmul use. `multiply` cuts the product into
// blocks that fit the caches, and `multiply_tile` computes a tile of the result in registers.
namespace lockstep::detail::cpu {

inline constexpr int tile_rows = 6;
/// A product whose inner dimension is larger than this takes several passes over its result.
inline constexpr Index max_depth = 320;

/// Describes the product `c[c_rows[i] + j] = sum over k of a(i, k) * b(k, j)`. With `accumulate`,
/// the sum is added to what `c` holds; otherwise the bias, if any, is added. The ReLU comes last.
template <class T>
struct Product {
  Index rows;
  Index columns;
  Index depth;
  OffsetMatrix<T> a;
  Panels<T> b;
  T* c;
  const Index* c_rows;
  bool accumulate = false;
  const T* bias = nullptr;
  bool relu = false;
};

/// The innermost step of a product. matmul_bfloat16.hpp has another, for AVX-512 alone.
struct MultiplyAdd {
  /// Runs a loop of these steps, compiled for an instruction set that has them.
  template <class T, class Body>
  static void run(const Body& body) {
    with_lanes<T>(body);
  }

  template <class T, int Lanes>
  LOCKSTEP_IN_LOOP static void add(Vector<T, Lanes>& sums, T factor,
                                   const Vector<T, Lanes>& factors) {
    sums.add_product(factor, factors);
  }
};

/// Stores the sums of a tile whose last vector is only partly used.
template <class T>
__attribute__((noinline)) void finish_ragged_tile(const Product<T>& p, Index row, Index rows,
                                                  const T* sums, Index width) {
  for (Index i = 0; i < rows; ++i, sums += width) {
    T* c = p.c + p.c_rows[row + i];
    const T* addend = p.accumulate ? c : p.bias;
    for (Index j = 0; j < p.columns; ++j) c[j] = sums[j] + (addend != nullptr ? addend[j] : 0);
  }
}

/// Computes the tile that begins at `row`. The product must have at most one panel of columns.
template <class Step, class T, int Lanes, int Vectors, int Rows>
LOCKSTEP_IN_LOOP inline void multiply_tile(const Product<T>& p, Index row) {
  using V = Vector<T, Lanes>;
  constexpr Index width = Index{Vectors} * Lanes;
  const Index rows = std::min<Index>(Rows, p.rows - row);
  const T* a[Rows];
  T* c[Rows];
  V sums[Rows][Vectors];
  unrolled<Rows>([&](int i) LOCKSTEP_IN_LOOP {
    const Index real = row + std::min<Index>(i, rows - 1);  // A short tile repeats its last row.
    a[i] = p.a.data + p.a.rows[real];
    c[i] = p.c + p.c_rows[real];
    unrolled<Vectors>([&](int j) LOCKSTEP_IN_LOOP { sums[i][j] = V{}; });
  });
  const T* b = p.b.data;
  for (const Index* at = p.a.columns; at != p.a.columns + p.depth; ++at, b += p.b.row_step) {
    V factors[Vectors];
    unrolled<Vectors>([&](int j) LOCKSTEP_IN_LOOP { factors[j] = V::load(b + j * Lanes); });
    unrolled<Rows>([&](int i) LOCKSTEP_IN_LOOP {
      const T factor = a[i][*at];
      unrolled<Vectors>([&](int j) LOCKSTEP_IN_LOOP { Step::add(sums[i][j], factor, factors[j]); });
    });
  }

  const auto for_each_sum = [&](const auto& visit) LOCKSTEP_IN_LOOP {
    unrolled<Rows * Vectors>([&](int n) LOCKSTEP_IN_LOOP {
      visit(sums[n / Vectors][n % Vectors], n / Vectors, n % Vectors * Lanes);
    });
  };
  if (p.columns != width) {
    T spilled[Rows * width];
    for_each_sum([&](V& sum, int i, int j)
                     LOCKSTEP_IN_LOOP { sum.store(spilled + i * width + j); });
    return finish_ragged_tile(p, row, rows, spilled, width);
  }
  // All loads come before any store, so a repeated row is written twice with the same values, and
  // is not accumulated twice.
  if (p.accumulate) {
    for_each_sum([&](V& sum, int i, int j) LOCKSTEP_IN_LOOP { sum = sum + V::load(c[i] + j); });
  } else if (p.bias != nullptr) {
    for_each_sum([&](V& sum, int, int j) LOCKSTEP_IN_LOOP { sum = sum + V::load(p.bias + j); });
  }
  for_each_sum([&](V& sum, int i, int j) LOCKSTEP_IN_LOOP { sum.store(c[i] + j); });
}

/// Computes a product whose columns fit in `Vectors` vectors, with the narrowest tile that holds
/// them.
template <class Step, class T, int Lanes, int Vectors>
LOCKSTEP_IN_LOOP inline void multiply_panel(const Product<T>& p) {
  if constexpr (Vectors > 1) {
    if (p.columns <= (Vectors - 1) * Lanes) return multiply_panel<Step, T, Lanes, Vectors - 1>(p);
  }
  constexpr int short_rows = Vectors == tile_vectors(Lanes * sizeof(T)) ? 4 : 0;
  Index row = 0;
  for (; p.rows - row > short_rows; row += tile_rows) {
    multiply_tile<Step, T, Lanes, Vectors, tile_rows>(p, row);
  }
  if constexpr (short_rows > 0) {
    if (row < p.rows) multiply_tile<Step, T, Lanes, Vectors, short_rows>(p, row);
  }
}

/// Computes the product. Each block of rows of `a` stays in the L2 cache while it is multiplied by
/// every panel of `b`.
template <class T, class Step = MultiplyAdd>
void multiply(const Product<T>& p) {
  constexpr Index block_rows = Index{16} * tile_rows;
  const Index width = panel_width<T>();
  const Index passes = std::max<Index>(divide_up(p.depth, max_depth), 1);
  for (Index pass = 0; pass < passes; ++pass) {
    const Index k = p.depth * pass / passes;
    Product<T> part = p;
    part.depth = p.depth * (pass + 1) / passes - k;
    part.a.columns = p.a.columns + k;
    part.accumulate = p.accumulate || pass > 0;
    part.relu = p.relu && pass == passes - 1;
    for (Index row = 0; row < p.rows; row += block_rows) {
      part.rows = std::min(block_rows, p.rows - row);
      part.a.rows = p.a.rows + row;
      part.c_rows = p.c_rows + row;
      for (Index column = 0; column < p.columns; column += width) {
        part.columns = std::min(width, p.columns - column);
        part.b.data = p.b.data + column / width * p.b.panel_step + k * p.b.row_step;
        part.c = p.c + column;
        part.bias = p.bias != nullptr ? p.bias + column : nullptr;
        const auto body = [&part]<int Lanes>() LOCKSTEP_IN_LOOP {
          multiply_panel<Step, T, Lanes, tile_vectors(Lanes * sizeof(T))>(part);
          for (Index i = 0; part.relu && i < part.rows; ++i) {
            T* c = part.c + part.c_rows[i];
            for_each_lane(part.columns, [&](Index j) { c[j] = c[j] < 0 ? T(0) : c[j]; });
          }
        };
        Step::template run<T>(body);
      }
    }
  }
}

/// Adds the bias, if any, to each row of the row-major `c`, and then applies the ReLU if asked.
template <class T>
void apply_epilogue(T* c, Index rows, Index columns, const T* bias, bool relu) {
  if (bias == nullptr && !relu) return;
  vectorized<T>([=]() LOCKSTEP_IN_LOOP {
    for (T* row = c; row != c + rows * columns; row += columns) {
      if (bias != nullptr) for_each_lane(columns, [&](Index j) { row[j] += bias[j]; });
      if (relu) for_each_lane(columns, [&](Index j) { row[j] = row[j] < 0 ? T(0) : row[j]; });
    }
  });
}

}  // namespace lockstep::detail::cpu
