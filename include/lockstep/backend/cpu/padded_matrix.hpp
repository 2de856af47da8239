#pragma once

#include <algorithm>

#include "lockstep/backend/cpu/copy.hpp"
#include "lockstep/backend/cpu/operands.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail::cpu {

/// A row-major matrix in scratch memory, which starts as zeros. `multiply` can use it in place as
/// either operand or as the result. A row takes an odd number of cache lines, so that it holds
/// whole vectors and a column is spread over all of the cache's sets.
template <class T>
class PaddedMatrix {
 public:
  PaddedMatrix(Index rows, Index columns)
      : rows_(rows),
        columns_(columns),
        step_((divide_up(columns, line) / 2 * 2 + 1) * line),
        values_(rows * step_, T(0)),
        row_offsets_(rows, step_),
        column_offsets_(columns, 1) {}

  Index rows() const { return rows_; }
  Index columns() const { return columns_; }
  Index step() const { return step_; }
  const Index* row_offsets() const { return row_offsets_.data(); }
  T* at(Index row, Index column = 0) const { return values_.data() + row * step_ + column; }

  // These return the part that starts at an element, as an operand of `multiply`.
  OffsetMatrix<T> left(Index row, Index column = 0) const {
    return {at(row, column), row_offsets_.data(), column_offsets_.data()};
  }
  OffsetMatrix<T> left_transposed(Index row) const {
    return {at(row), column_offsets_.data(), row_offsets_.data()};
  }
  Panels<T> right(Index row, Index column = 0) const {
    return {at(row, column), step_, panel_width<T>()};
  }

  void clear() const { std::fill_n(at(0), rows_ * step_, T(0)); }

  /// Copies `count` rows of a matrix of any type, from `first` on, to the first rows of this one.
  void load(const View& matrix, Index first, Index count) const {
    const Mover move = mover_to<T>(matrix.dtype);
    for (Index i = 0; i < count; ++i) {
      move(at(i), 1, element_at(matrix, (first + i) * matrix.strides[0]), matrix.strides[1],
           matrix.shape[1]);
    }
  }
  /// Does the reverse of `load`.
  void store(const View& matrix, Index first, Index count) const {
    const Mover move = mover(matrix.dtype, dtype_of<T>);
    for (Index i = 0; i < count; ++i) {
      move(element_at(matrix, (first + i) * matrix.strides[0]), matrix.strides[1], at(i), 1,
           matrix.shape[1]);
    }
  }

  /// Sets the first `rows` by `columns` elements to those of the transpose of `other`.
  void transpose_from(const PaddedMatrix& other, Index rows, Index columns) const {
    transpose(at(0), step_, other.at(0), other.step_, columns, rows);
  }

  /// Multiplies the first `rows` rows by `factor`.
  void scale_rows(Index rows, T factor) const {
    vectorized<T>([values = at(0), count = rows * step_, factor]() LOCKSTEP_IN_LOOP {
      for_each_lane(count, [&](Index i) { values[i] *= factor; });
    });
  }

 private:
  static constexpr Index line = 64 / sizeof(T);

  Index rows_;
  Index columns_;
  Index step_;
  Scratch<T> values_;
  Offsets row_offsets_;
  Offsets column_offsets_;
};

}  // namespace lockstep::detail::cpu
