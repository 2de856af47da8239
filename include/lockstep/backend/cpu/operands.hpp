#pragma once

#include <algorithm>

#include "lockstep/backend/cpu/scratch.hpp"
#include "lockstep/backend/cpu/transpose.hpp"
#include "lockstep/backend/cpu/vector.hpp"

// The two forms in which `multiply` reads matrices.
namespace lockstep::detail::cpu {

/// Element (i, k) is `data[rows[i] + columns[k]]`, so the patches of an image form a matrix as they
/// lie.
template <class T>
struct OffsetMatrix {
  const T* data;
  const Index* rows;
  const Index* columns;
};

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

/// The vectors across a tile. With six rows its sums fill three quarters of the registers.
constexpr int tile_vectors(Index vector_bytes) { return vector_bytes == 64 ? 4 : 2; }

template <class T>
Index panel_width() {
  return vector_lanes<T>() * tile_vectors(vector_lanes<T>() * Index{sizeof(T)});
}

/// A matrix cut into panels of `panel_width` columns. Rows are readable up to a whole vector.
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
        width_(std::min(panel_width<T>(), round_up(columns, vector_lanes<T>()))),
        panel_step_(max_rows * width_),
        values_(divide_up(columns, width_) * panel_step_) {
    if (columns % vector_lanes<T>() != 0) {
      std::fill_n(at(0, columns / width_ * width_), panel_step_, T(0));
    }
  }

  Index width() const { return width_; }
  /// `column` is the first of a panel.
  T* at(Index row, Index column) const {
    return values_.data() + column / width_ * panel_step_ + row * width_;
  }
  Panels<T> panels(Index first_row = 0) const { return {at(first_row, 0), width_, panel_step_}; }

  /// Sets `rows` rows, from `first_row` on, to a matrix of which at least one step is 1.
  void pack(Index first_row, Index rows, const T* source, Index row_step, Index column_step) {
    if (column_step == 1 || columns_ == 1) {
      return copy_rows(at(first_row, 0), rows, source, row_step);
    }
    for (Index column = 0; column < columns_; column += width_) {
      transpose(at(first_row, column), width_, source + column * column_step, column_step,
                std::min(width_, columns_ - column), rows);
    }
  }

  /// A row-major matrix as panels: where it lies, if it is one already, or else packed.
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
