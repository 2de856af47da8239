#pragma once

#include <algorithm>
#include <cstddef>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/map.hpp"
#include "lockstep/backend/cpu/scratch.hpp"

// Presents a 3-D convolution as a 2-D one. A volume is a run of images, called slices, which are
// numbered through the whole batch. A depth tap is a position in the filter along the depth.
namespace lockstep::detail::cpu {

inline View dense_images(void* data, DType dtype, const Shape& shape) {
  return {data, dtype, shape, channels_last_strides(shape)};
}

/// Views `count` slices of channels-last volumes as images.
inline View slices_of(View volumes, Index first, Index count) {
  const Shape shape{count, volumes.shape[1], volumes.shape[3], volumes.shape[4]};
  advance_view(volumes, first * shape.product(1, 4));
  return dense_images(volumes.data, volumes.dtype, shape);
}

inline void add_to(const View& sums, const View& terms) {
  const Operand operands[] = {{.view = &sums}, {.view = &terms}};
  map(math::Functions::index_of<math::Add>(), sums, operands);
}

/// The tensors of a 3-D convolution, in float or double. Each may stand for its gradient.
struct VolumeConvolution {
  View x;
  View weight;
  View y;
  ConvGeometry geometry;

  Index output_slices() const { return y.shape[0] * y.shape[2]; }
  Index depth_taps() const { return weight.shape[2]; }
  /// Returns the slice of `x` that a depth tap reads for a slice of `y`, or -1 in the padding.
  Index source(Index slice, Index tap) const {
    const Index depth = slice % y.shape[2] * geometry.depth_stride - geometry.depth_padding +
                        tap * geometry.depth_dilation;
    return depth >= 0 && depth < x.shape[2] ? slice / y.shape[2] * x.shape[2] + depth : -1;
  }
};

/// Images in scratch memory that have each channel of the input once for every depth tap. Their
/// channels are ordered by group, then by tap.
class StackedTaps {
 public:
  /// Makes room for `count` images with the height and width of `volumes`.
  StackedTaps(const View& volumes, Index count, Index taps, Index groups)
      : dtype_(volumes.dtype),
        shape_{count, taps * volumes.shape[1], volumes.shape[3], volumes.shape[4]},
        taps_(taps),
        tap_shape_{shape_.product(2, 4), groups, volumes.shape[1] / groups},
        memory_(checked_numel("conv3d", shape_) * static_cast<Index>(size_of(dtype_))) {}

  View images(Index count) const {
    return dense_images(memory_.data(), dtype_, {count, shape_[1], shape_[2], shape_[3]});
  }
  View images() const { return images(shape_[0]); }

  /// Views the part of one image that belongs to one tap, as [pixels, groups, channels of a group].
  View part(Index image, Index tap) const {
    View view{memory_.data(), dtype_, tap_shape_, {shape_[1], taps_ * tap_shape_[2], 1}};
    advance_view(view, image * shape_.product(1, 4) + tap * tap_shape_[2]);
    return view;
  }
  /// Views a slice of `volumes` with the shape of a `part`.
  View slice_as_part(const View& volumes, Index slice) const {
    return {slices_of(volumes, slice, 1).data, dtype_, tap_shape_, row_major_strides(tap_shape_)};
  }

 private:
  DType dtype_;
  Shape shape_;
  Index taps_;
  Shape tap_shape_;
  Scratch<std::byte> memory_;
};

/// A 3-D convolution's weight as that of a 2-D convolution of `StackedTaps`.
class StackedFilters : public StackedTaps {
 public:
  explicit StackedFilters(const View& weight)
      : StackedTaps(weight, weight.shape[0], weight.shape[2], 1), weight_(weight) {}

  void load() const { copy(as_weight(), weight_); }
  void store() const { copy(weight_, as_weight()); }

 private:
  View as_weight() const {
    View view = images();
    view.shape = weight_.shape;
    view.strides = strides_in_order(view.shape, {0, 3, 4, 2, 1});
    return view;
  }

  View weight_;
};

}  // namespace lockstep::detail::cpu
