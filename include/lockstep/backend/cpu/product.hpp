#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "lockstep/backend/cpu/scratch.hpp"
#include "lockstep/backend/cpu/simd.hpp"

// The blocked product behind convolutions, and behind matmul where there is no CBLAS. Its left
// operand is read through tables of offsets, so the patches of an image form a matrix as they lie.
namespace lockstep::detail::cpu {

/// A tile of sums fills twelve vector registers, which leaves four of sixteen for the operands.
inline constexpr int tile_rows = 6;

/// The columns of a tile: two vectors.
template <class T>
Index panel_width() {
  return (has_avx2() ? 64 : 32) / Index{sizeof(T)};
}

/// Element (i, k) is `data[rows[i] + columns[k]]`.
template <class T>
struct OffsetMatrix {
  const T* data;
  const Index* rows;
  const Index* columns;
};

/// A matrix cut into panels of `panel_width` columns, the last of which is readable in full.
template <class T>
struct Panels {
  const T* data;
  Index row_step;
  Index panel_step;
};

/// Panels with their rows adjacent in memory, and zeros past the last column.
template <class T>
class PackedPanels {
 public:
  PackedPanels(Index max_rows, Index columns)
      : columns_(columns),
        panel_step_(max_rows * panel_width<T>()),
        values_(divide_up(columns, panel_width<T>()) * panel_step_) {}

  /// Sets `rows` rows, from `first_row` on, to a strided matrix.
  void pack(Index first_row, Index rows, const T* source, Index row_step, Index column_step) {
    const Index width = panel_width<T>();
    for (Index column = 0; column < columns_; column += width) {
      T* to = values_.data() + column / width * panel_step_ + first_row * width;
      const T* from = source + column * column_step;
      const Index used = std::min(width, columns_ - column);
      if (used < width) std::fill_n(to, rows * width, T(0));
      vectorized<T>([=]() LOCKSTEP_INLINE {
        for (Index row = 0; row < rows; ++row) {
          for_each_lane(
              used, [&](Index j) { to[row * width + j] = from[row * row_step + j * column_step]; });
        }
      });
    }
  }

  Panels<T> panels(Index first_row = 0) const {
    return {values_.data() + first_row * panel_width<T>(), panel_width<T>(), panel_step_};
  }

 private:
  Index columns_;
  Index panel_step_;
  Scratch<T> values_;
};

/// `c[c_rows[i] + j] = sum over k of a(i, k) * b(k, j)`, plus the bias or what was there.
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

// clang-format off
template <class T, int Bytes> struct VectorOf;
template <> struct VectorOf<float, 16> { using type = float __attribute__((vector_size(16))); };
template <> struct VectorOf<float, 32> { using type = float __attribute__((vector_size(32))); };
template <> struct VectorOf<double, 16> { using type = double __attribute__((vector_size(16))); };
template <> struct VectorOf<double, 32> { using type = double __attribute__((vector_size(32))); };
// clang-format on

/// The sums of one row of a tile.
template <class T, int Bytes>
struct TileRow {
  using Vector = typename VectorOf<T, Bytes>::type;
  static constexpr Index lanes = Bytes / sizeof(T);

  Vector low{};
  Vector high{};

  LOCKSTEP_INLINE void load(const T* from) {
    std::memcpy(&low, from, Bytes);
    std::memcpy(&high, from + lanes, Bytes);
  }
  LOCKSTEP_INLINE void store(T* to) const {
    std::memcpy(to, &low, Bytes);
    std::memcpy(to + lanes, &high, Bytes);
  }
  LOCKSTEP_INLINE void add(T factor, const TileRow& row) {
    low += factor * row.low;
    high += factor * row.high;
  }
  /// Writes `addend` plus the sums, where `addend` may be null or `to`.
  LOCKSTEP_INLINE void finish(T* to, const T* addend) {
    if (addend != nullptr) {
      TileRow row;
      row.load(addend);
      low += row.low;
      high += row.high;
    }
    store(to);
  }
};

/// The tile at `row` of a product that has at most one panel of columns.
template <class T, int Bytes, int Rows>
LOCKSTEP_INLINE inline void multiply_tile(const Product<T>& p, Index row) {
  using Row = TileRow<T, Bytes>;
  constexpr Index width = 2 * Row::lanes;
  const Index rows = std::min<Index>(Rows, p.rows - row);
  // Named one by one, since an array stays in registers only if the optimizer unrolls every loop.
  // A short tile repeats its last row.
  const auto start = [&](Index i) { return p.a.data + p.a.rows[row + std::min(i, rows - 1)]; };
  const T *a0 = start(0), *a1 = start(1), *a2 = start(2);
  const T *a3 = start(3), *a4 = start(4), *a5 = start(5);
  Row s0, s1, s2, s3, s4, s5;
  const T* b = p.b.data;
  for (Index k = 0; k < p.depth; ++k) {
    const Index at = p.a.columns[k];
    Row factors;
    factors.load(b + k * p.b.row_step);
    s0.add(a0[at], factors);
    s1.add(a1[at], factors);
    s2.add(a2[at], factors);
    s3.add(a3[at], factors);
    if constexpr (Rows > 4) {
      s4.add(a4[at], factors);
      s5.add(a5[at], factors);
    }
  }

  T partial[Rows][width];
  const bool is_whole = rows == Rows && p.columns == width;
  const auto finish = [&](Row& sums, Index i) LOCKSTEP_INLINE {
    if (!is_whole) return sums.store(partial[i]);
    T* c = p.c + p.c_rows[row + i];
    sums.finish(c, p.accumulate ? c : p.bias);
  };
  finish(s0, 0), finish(s1, 1), finish(s2, 2), finish(s3, 3);
  if constexpr (Rows > 4) finish(s4, 4), finish(s5, 5);
  for (Index i = 0; !is_whole && i < rows; ++i) {
    T* c = p.c + p.c_rows[row + i];
    const T* addend = p.accumulate ? c : p.bias;
    for (Index j = 0; j < p.columns; ++j)
      c[j] = partial[i][j] + (addend != nullptr ? addend[j] : 0);
  }
}

template <class T, int Bytes>
struct PanelLoop {
  Product<T> p;

  LOCKSTEP_INLINE void operator()() const {
    Index row = 0;
    for (; p.rows - row > 4; row += tile_rows) multiply_tile<T, Bytes, tile_rows>(p, row);
    if (row < p.rows) multiply_tile<T, Bytes, 4>(p, row);
    for (row = 0; p.relu && row < p.rows; ++row) {
      T* c = p.c + p.c_rows[row];
      for_each_lane(p.columns, [&](Index j) { c[j] = c[j] < 0 ? T(0) : c[j]; });
    }
  }
};

/// A panel of `b` stays in the first cache, and a block of `a` in the second.
template <class T>
void multiply(const Product<T>& p) {
  constexpr Index block_rows = Index{16} * tile_rows;
  constexpr Index max_depth = 320;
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
        if (has_avx2()) {
          run_avx2(PanelLoop<T, 32>{part});
        } else {
          run_baseline(PanelLoop<T, 16>{part});
        }
      }
    }
  }
}

/// A table of offsets that counts through a grid, with the last size fastest.
class Offsets : public Scratch<Index> {
 public:
  struct Axis {
    Index size = 1;
    Index step = 0;
  };

  Offsets(Axis outer, Axis middle, Axis inner) : Scratch(outer.size * middle.size * inner.size) {
    Index* next = data();
    for (Index i = 0; i < outer.size; ++i) {
      for (Index j = 0; j < middle.size; ++j) {
        const Index first = i * outer.step + j * middle.step;
        for (Index k = 0; k < inner.size; ++k) *next++ = first + k * inner.step;
      }
    }
  }
  Offsets(Index size, Index step) : Offsets({1, 0}, {1, 0}, {size, step}) {}
};

}  // namespace lockstep::detail::cpu
