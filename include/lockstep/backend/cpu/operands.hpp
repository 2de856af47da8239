#pragma once

#include <algorithm>

#include "lockstep/backend/cpu/scratch.hpp"
#include "lockstep/backend/cpu/transpose.hpp"
#include "lockstep/backend/cpu/vector.hpp"

// The operands of `multiply` (product.hpp), which reads its left matrix in place through tables of
// offsets, and its right matrix from packed panels.
namespace lockstep::detail::cpu {

/// A matrix whose element (i, k) is `data[rows[i] + columns[k]]`. This can describe the patches of
/// an image without copying them.
template <class T>
struct OffsetMatrix {
  const T* data;
  const Index* rows;
  const Index* columns;
};

/// The offsets of all points of a grid with up to three axes. The last axis varies fastest.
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

/// Returns the width of the product's tile, in vectors. With six rows, the tile's sums then fill
/// three quarters of the vector registers.
constexpr int tile_vectors(Index vector_bytes) { return vector_bytes == 64 ? 4 : 2; }

template <class T>
Index panel_width() {
  return vector_lanes<T>() * tile_vectors(vector_lanes<T>() * Index{sizeof(T)});
}

/// A matrix that is cut into panels of `panel_width` columns. Each row must be readable up to the
/// end of its last vector, even where the matrix ends sooner.
template <class T>
struct Panels {
  const T* data;
  Index row_step;
  Index panel_step;
};

/// Owns a matrix that is packed into panels. A panel's rows are adjacent in memory, and are padded
/// with zeros to whole vectors.
template <class T>
class PackedPanels {
 public:
  PackedPanels(Index max_rows, Index columns)
      : columns_(columns),
        width_(std::min(panel_width<T>(), round_up(columns, vector_lanes<T>()))),
        panel_step_(max_rows * width_),
        values_(divide_up(columns, width_) * panel_step_) {
    if (columns % vector_lanes<T>() != 0) {
      std::fill_n(at(0, columns / width_ * width_), panel_step_, T(0));
    }
  }

  Index width() const { return width_; }
  /// Returns the address of an element. `column` must be the first column of a panel.
  T* at(Index row, Index column) const {
    return values_.data() + column / width_ * panel_step_ + row * width_;
  }
  Panels<T> panels(Index first_row = 0) const { return {at(first_row, 0), width_, panel_step_}; }

  /// Copies the `rows` rows of `source` into the panels, starting at `first_row`. At least one of
  /// the two steps must be 1.
  void pack(Index first_row, Index rows, const T* source, Index row_step, Index column_step) {
    if (column_step == 1 || columns_ == 1) {
      return copy_rows(at(first_row, 0), rows, source, row_step);
    }
    for (Index column = 0; column < columns_; column += width_) {
      transpose(at(first_row, column), width_, source + column * column_step, column_step,
                std::min(width_, columns_ - column), rows);
    }
  }

  /// Returns a row-major matrix as panels. The matrix is used in place if it already has the layout
  /// of a single panel, and is packed otherwise.
  Panels<T> view_or_pack(Index rows, const T* source, Index row_step) {
    if (row_step == width_ && columns_ == width_) return {source, width_, 0};
    pack(0, rows, source, row_step, 1);
    return panels();
  }

 private:
  void copy_rows(T* first, Index rows, const T* source, Index row_step) const {
    with_lanes<T>(
        [=, columns = columns_, width = width_, step = panel_step_]<int Lanes>() LOCKSTEP_IN_LOOP {
          for (Index row = 0; row < rows; ++row) {
            T* to = first + row * width;
            for (Index column = 0; column < columns; column += width, to += step) {
              const T* from = source + row * row_step + column;
              for_each_vector<T, Lanes>(std::min(width, columns - column),
                                        [&]<class V>(Index j)
                                            LOCKSTEP_IN_LOOP { V::load(from + j).store(to + j); });
            }
          }
        });
  }

  Index columns_;
  Index width_;
  Index panel_step_;
  Scratch<T> values_;
};

}  // namespace lockstep::detail::cpu
