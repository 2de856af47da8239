#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

#include "lockstep/data/geometric_transform.hpp"
#include "lockstep/data/host_image.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE ImageAndMask::ImageAndMask(const char* operation, const AnyTensor& own_image,
                                           const AnyTensor* own_mask)
    : image(detail::var(own_image)) {
  images::check_on_host(operation, own_image, 2);
  if (own_mask == nullptr) return;
  mask = detail::var(*own_mask);
  if (mask.dims() < 2 || images::size_of_image(mask.array()) != size()) {
    fail<ShapeError>(operation, ": the image has shape ", image.shape(), " but its mask has ",
                     mask.shape(), "; both must end in the same height and width");
  }
  images::check_on_host(operation, *own_mask, 2);
}

LOCKSTEP_INLINE Pair ImageAndMask::size() const { return images::size_of_image(image.array()); }

LOCKSTEP_INLINE ChannelValues::ChannelValues(double value) : numbers{value} {}
LOCKSTEP_INLINE ChannelValues::ChannelValues(std::initializer_list<double> values)
    : numbers(values) {}
LOCKSTEP_INLINE ChannelValues::ChannelValues(std::vector<double> values)
    : numbers(std::move(values)) {}

}  // namespace lockstep::detail
