#pragma once

#include <cstddef>
#include <initializer_list>
#include <utility>

#include "lockstep/backend/cpu/simd.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail::cpu {

/// Iterates over up to four strided layouts of one shape together, in the memory order of the first
/// layout. It yields one-dimensional runs of elements, which are as long as the strides allow:
///
///     do { use(runs.offset(0), runs.step(0), runs.length()); } while (runs.next());
class Runs {
 public:
  static constexpr int max_layouts = 4;

  /// `shape` must have at least one element. A null layout has stride 0 in every dimension.
  Runs(const Shape& shape, std::initializer_list<const Shape*> layouts) {
    for (int d = shape.dims() - 1; d >= 0; --d) {
      if (shape[d] == 1) continue;
      Axis axis{.size = shape[d], .position = 0, .strides = {}};
      Index* stride = axis.strides;
      for (const Shape* layout : layouts) *stride++ = layout != nullptr ? (*layout)[d] : 0;
      insert_by_stride(axis);
    }
    if (count_ == 0) axes_[count_++] = Axis{.size = 1, .position = 0, .strides = {1, 1, 1, 1}};
    merge_axes();
  }

  Index length() const { return axes_[0].size; }
  Index step(int layout) const { return axes_[0].strides[layout]; }
  Index offset(int layout) const { return offsets_[layout]; }
  bool is_single() const { return count_ == 1; }

  /// Moves to the next run. After the last, returns false and is back at the first.
  bool next() {
    for (int a = 1; a < count_; ++a) {
      Axis& axis = axes_[a];
      const bool wraps = ++axis.position == axis.size;
      const Index move = wraps ? 1 - axis.size : 1;
      for (int i = 0; i < max_layouts; ++i) offsets_[i] += move * axis.strides[i];
      if (!wraps) return true;
      axis.position = 0;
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
  struct Axis {
    Index size;
    Index position;
    Index strides[max_layouts];
  };

  // Keeps the axes sorted by their stride in the first layout. The key of stride 0 wraps around to
  // the largest value, so that a broadcast axis becomes the outermost.
  void insert_by_stride(const Axis& axis) {
    const auto sort_key = [](const Axis& of) {
      return static_cast<std::size_t>(of.strides[0] - 1);
    };
    int at = count_++;
    for (; at > 0 && sort_key(axes_[at - 1]) > sort_key(axis); --at) axes_[at] = axes_[at - 1];
    axes_[at] = axis;
  }

  // Merges neighbouring axes that are contiguous in every layout.
  void merge_axes() {
    int last = 0;
    for (int a = 1; a < count_; ++a) {
      bool continues = true;
      for (int i = 0; i < max_layouts; ++i) {
        continues = continues && axes_[a].strides[i] == axes_[last].strides[i] * axes_[last].size;
      }
      if (continues) {
        axes_[last].size *= axes_[a].size;
      } else {
        axes_[++last] = axes_[a];
      }
    }
    count_ = last + 1;
  }

  Axis axes_[max_dims];  // Innermost first.
  int count_ = 0;
  Index offsets_[max_layouts] = {};
};

inline std::byte* element_at(const View& view, Index offset) {
  return view.as<std::byte>() + offset * static_cast<Index>(size_of(view.dtype));
}

}  // namespace lockstep::detail::cpu
