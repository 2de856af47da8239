#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

#include "lockstep/data/erasing.hpp"
#include "lockstep/data/host_image.hpp"
#include "lockstep/tensor/random.hpp"

namespace lockstep {
namespace detail {

LOCKSTEP_INLINE void ErasingValue::check_word(const char* word) {
  if (std::string_view(word) == "random") return;
  fail("RandomErasing: value is '", word, "'; give numbers, or \"random\"");
}

}  // namespace detail

namespace data {

LOCKSTEP_INLINE RandomErasing::RandomErasing(const RandomErasingOptions& options)
    : options_(options) {
  detail::images::check_probability("RandomErasing", options.p);
  detail::images::check_range("RandomErasing", "scale", options.scale, 0, 1);
  detail::images::check_range("RandomErasing", "ratio", options.ratio, 1e-9, 1e9);
}

LOCKSTEP_INLINE detail::Var RandomErasing::applied(const AnyTensor& image) const {
  namespace images = detail::images;
  constexpr const char* name = "RandomErasing";
  images::check_on_host(name, image, 3);
  const detail::Array in = detail::var(image).array();
  const bool is_random = options_.value.is_random;
  if (is_random && !detail::is_floating(in.dtype)) {
    detail::fail("RandomErasing: pixels of ", in.dtype, " cannot hold normal noise; put it after ",
                 "ToFloat() and Normalize, or give a number as the value");
  }
  std::vector<double> values;
  if (!is_random) values = images::for_each_channel(name, options_.value.numbers, in);
  if (images::draw_uniform() >= options_.p) return detail::var(image);

  const Pair own = images::size_of_image(in);
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = static_cast<double>(own.height * own.width) *
                        images::draw_uniform(options_.scale.first, options_.scale.second);
    const double ratio = images::draw_ratio(options_.ratio);
    const Pair size{images::rounded(std::sqrt(area * ratio)),
                    images::rounded(std::sqrt(area / ratio))};
    if (size.height >= own.height || size.width >= own.width) continue;
    const detail::Array out = detail::converted(in, detail::row_major_strides(in.shape), in.dtype);
    const detail::Array window = images::view_of_window(out, images::draw_corner(own, size), size);
    if (is_random) {
      const detail::Var noise = detail::random(name, detail::unit_normal, window.shape, in.dtype,
                                               in.device(), detail::local_draw);
      detail::copy_array(window, noise.array());
    }
    for (std::int64_t c = 0; c < std::ssize(values); ++c) {
      out.queue().fill(detail::narrowed(window, in.dims() - 3, c, 1), values[c]);
    }
    return detail::Var(out);
  }
  return detail::var(image);
}

}  // namespace data
}  // namespace lockstep
