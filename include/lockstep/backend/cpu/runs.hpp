#pragma once

#include <cstddef>
#include <initializer_list>
#include <utility>

#include "lockstep/backend/axes.hpp"
#include "lockstep/backend/cpu/simd.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail::cpu {

/// Iterates over up to four strided layouts of one shape together, in the memory order of the first
/// layout. It yields one-dimensional runs of elements, which are as long as the strides allow:
///
///     do { use(runs.offset(0), runs.step(0), runs.length()); } while (runs.next());
class Runs {
 public:
  static constexpr int max_layouts = Axis::max_arrays;

  /// `shape` must have at least one element. A null layout has stride 0 in every dimension.
  Runs(const Shape& shape, std::initializer_list<const Shape*> layouts)
      : count_(merged_axes(axes_, shape, layouts)) {
    if (count_ == 0) axes_[count_++] = Axis{1, {1, 1, 1, 1}};
    for (int a = 0; a < count_; ++a) positions_[a] = 0;
  }

  Index length() const { return axes_[0].size; }
  Index step(int layout) const { return axes_[0].strides[layout]; }
  Index offset(int layout) const { return offsets_[layout]; }
  bool is_single() const { return count_ == 1; }

  /// Moves to the next run. After the last, returns false and is back at the first.
  bool next() {
    for (int a = 1; a < count_; ++a) {
      const Axis& axis = axes_[a];
      const bool wraps = ++positions_[a] == axis.size;
      const Index move = wraps ? 1 - axis.size : 1;
      for (int i = 0; i < max_layouts; ++i) offsets_[i] += move * axis.strides[i];
      if (!wraps) return true;
      positions_[a] = 0;
    }
    return false;
  }

  /// Swaps the two innermost axes if the runs would be too short to pay for their set-up. The walk
  /// then no longer follows memory order.
  void avoid_short_runs() {
    if (count_ > 1 && length() < 8 && axes_[1].size > length()) std::swap(axes_[0], axes_[1]);
  }

  /// Drops the innermost axis, over which the caller then loops itself, and makes the runs follow
  /// an axis along which `layout` has step 1. Returns false, and changes nothing, if there is no
  /// such axis.
  bool skip_to_axis_of_unit_step(int layout) {
    for (int a = 1; a < count_; ++a) {
      if (axes_[a].strides[layout] != 1) continue;
      axes_[0] = axes_[a];
      for (--count_; a < count_; ++a) axes_[a] = axes_[a + 1];
      return true;
    }
    return false;
  }

 private:
  Axis axes_[max_dims];  // Innermost first.
  Index positions_[max_dims];
  int count_;
  Index offsets_[max_layouts] = {};
};

inline std::byte* element_at(const View& view, Index offset) {
  return view.as<std::byte>() + offset * static_cast<Index>(size_of(view.dtype));
}

/// Returns the matrix that is number `index`, in row-major order, among those of a view
/// [..., rows, columns].
inline View matrix_at(const View& matrices, Index index) {
  const int rows = matrices.dims() - 2;
  View matrix{matrices.data,
              matrices.dtype,
              {matrices.shape[rows], matrices.shape[rows + 1]},
              {matrices.strides[rows], matrices.strides[rows + 1]}};
  for (int d = rows - 1; d >= 0; index /= matrices.shape[d--]) {
    advance_view(matrix, index % matrices.shape[d] * matrices.strides[d]);
  }
  return matrix;
}

}  // namespace lockstep::detail::cpu
