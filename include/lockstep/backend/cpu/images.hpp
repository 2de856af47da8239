#pragma once

#include <algorithm>

#include "lockstep/backend/cpu/scratch.hpp"
#include "lockstep/core/shape.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail::cpu {

/// A batch of images in dense channels-last (NHWC) memory. For a convolution's weight, `count` is
/// the number of output channels.
template <class T>
struct Images {
  T* data;
  Index count;
  Index channels;
  Index height;
  Index width;

  explicit Images(const View& view)
      : data(view.as<T>()),
        count(view.shape[0]),
        channels(view.shape[1]),
        height(view.shape[2]),
        width(view.shape[3]) {}

  Index pixels() const { return height * width; }
  Index image_size() const { return pixels() * channels; }
  Index offset(Index image, Index row, Index column) const {
    return ((image * height + row) * width + column) * channels;
  }
  T* at(Index image, Index row = 0, Index column = 0) const {
    return data + offset(image, row, column);
  }
};

/// A buffer that holds a few images at a time inside a border of zeros, so that no kernel has to
/// test for an edge. If there is no border, it uses the source's memory and copies nothing.
template <class T>
class PaddedImages {
 public:
  /// The buffer holds `capacity` images. `before` and `after` give the rows and columns of zeros
  /// that precede and follow each image.
  PaddedImages(const Images<T>& source, Index capacity, Pair before, Pair after)
      : source_(source),
        before_(before),
        is_padded_(before != Pair(0) || after != Pair(0)),
        // Pixels a power of two apart would compete for the same few sets of the cache.
        pixel_step_(source.channels + (is_padded_ && source.channels % 128 == 0 ? 16 : 0)),
        row_step_((before.width + source.width + after.width) * pixel_step_),
        image_step_(
            checked_numel("conv2d", {before.height + source.height + after.height, row_step_})),
        values_(is_padded_ ? capacity * image_step_ : 0, T(0)) {}

  Index pixel_step() const { return pixel_step_; }
  Index row_step() const { return row_step_; }
  Index image_step() const { return image_step_; }

  /// Copies `count` images into the buffer, starting with image `first`. Returns the top left
  /// corner of the first image's border. The next call overwrites the contents.
  const T* load(Index first, Index count) {
    if (!is_padded_) return source_.at(first);
    for_each_run(first, count,
                 [](T* padded, T* plain, Index size) { std::copy_n(plain, size, padded); });
    return values_.data();
  }

  /// Returns `count` padded images of zeros, into which the caller accumulates. `store` then copies
  /// them to the source, without their borders.
  T* zeroed(Index first, Index count) {
    T* corner = is_padded_ ? values_.data() : source_.at(first);
    std::fill_n(corner, count * image_step_, T(0));
    return corner;
  }
  void store(Index first, Index count) {
    if (!is_padded_) return;
    for_each_run(first, count,
                 [](T* padded, T* plain, Index size) { std::copy_n(padded, size, plain); });
  }

 private:
  template <class Visit>
  void for_each_run(Index first, Index count, const Visit& visit) {
    const Index run = pixel_step_ != source_.channels ? 1 : source_.width;
    for (Index image = 0; image < count; ++image) {
      for (Index row = 0; row < source_.height; ++row) {
        T* padded = values_.data() + image * image_step_ + (before_.height + row) * row_step_;
        for (Index column = 0; column < source_.width; column += run) {
          visit(padded + (before_.width + column) * pixel_step_,
                source_.at(first + image, row, column), run * source_.channels);
        }
      }
    }
  }

  Images<T> source_;
  Pair before_;
  bool is_padded_;
  Index pixel_step_;
  Index row_step_;
  Index image_step_;
  Scratch<T> values_;
};

}  // namespace lockstep::detail::cpu
