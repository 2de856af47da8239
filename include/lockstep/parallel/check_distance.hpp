#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/backend/array.hpp"
#include "lockstep/core/precision.hpp"

// How far a split's tensor is from one device's, and how far rounding may put it.
namespace lockstep::detail {

/// A tensor's elements on the host, in row-major order.
struct HostValues {
  Shape shape{};
  DType dtype = DType::float64;  ///< The type in which they were computed.
  std::vector<double> elements{};
};

inline HostValues host_values(const Array& array) {
  HostValues values{array.shape, array.dtype, std::vector<double>(array.numel())};
  if (array.numel() == 0) return values;
  const Array dense = converted(array, row_major_strides(array.shape), DType::float64);
  dense.queue().download(values.elements.data(), dense.data, extent_bytes(dense));
  return values;
}

/// Returns the relative difference that is always accepted as rounding. It covers one rounding to
/// `dtype`, and a sum over the rows in another order.
inline double plain_rounding(DType dtype, std::int64_t rows) {
  return epsilon_of(dtype) + 8 * std::sqrt(static_cast<double>(rows + 1)) * epsilon_of(wide(dtype));
}

/// Returns the greatest finite magnitude.
inline double greatest_of(const HostValues& values) {
  double greatest = 0;
  for (const double value : values.elements) {
    if (std::isfinite(value)) greatest = std::max(greatest, std::fabs(value));
  }
  return greatest;
}

/// Returns the magnitude against which the errors of small elements are measured. A small element
/// may be a difference of large terms, so this is the greatest one, unless that dwarfs the common
/// ones as a mask of -1e9 does.
inline double scale_of(const HostValues& values) {
  const double greatest = greatest_of(values);
  // A sample will do. Its stride is odd, so that it does not keep to a few columns.
  const std::size_t stride = values.elements.size() / 8192 * 2 + 1;
  std::vector<double> sizes;
  for (std::size_t i = 0; i < values.elements.size(); i += stride) {
    const double value = values.elements[i];
    if (std::isfinite(value) && value != 0) sizes.push_back(std::fabs(value));
  }
  if (sizes.empty()) return std::max(greatest, 1e-100);
  const auto quartile = sizes.begin() + (std::ssize(sizes) - 1) / 4;
  std::nth_element(sizes.begin(), quartile, sizes.end());
  return std::min(greatest, 1000 * *quartile);
}

/// The relative differences between two tensors' elements. It is infinite if the shapes differ.
struct Distance {
  double greatest = 0;
  double rms = 0;
  std::size_t worst = 0;  ///< The index of the element with the greatest.

  static Distance infinite() { return {HUGE_VAL, HUGE_VAL}; }

  void widen(const Distance& other) {
    greatest = std::max(greatest, other.greatest);
    rms = std::max(rms, other.rms);
  }

  /// Whether this distance is more than rounding explains. `noise` is how far one device's own
  /// value moves under `RoundingNoise`. The greatest difference reveals a large error in a few
  /// elements. The root mean square reveals a small error in many, even where `noise.greatest` is
  /// large because the input of a ReLU changed its sign.
  bool exceeds(double rounding, const Distance& noise) const {
    constexpr double margin = 3;
    return greatest > rounding + margin * noise.greatest || rms > rounding + margin * noise.rms;
  }
};

/// An absolute difference of up to `slack` counts as none.
inline Distance distance_between(const HostValues& expected, const HostValues& found,
                                 double slack = 0) {
  if (expected.shape != found.shape) return Distance::infinite();
  Distance distance;
  if (expected.elements == found.elements) return distance;
  const double scale = scale_of(expected);
  double squares = 0;
  for (std::size_t i = 0; i < expected.elements.size(); ++i) {
    const double a = expected.elements[i];
    const double b = found.elements[i];
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    const bool are_finite = std::isfinite(a) && std::isfinite(b);
    const double relative =
        are_finite ? std::clamp((std::fabs(a - b) - slack) / (std::fabs(a) + scale), 0.0, 1e100)
                   : 1;
    squares += relative * relative;
    if (relative <= distance.greatest) continue;
    distance.greatest = relative;
    distance.worst = i;
  }
  distance.rms = std::sqrt(squares / static_cast<double>(expected.elements.size()));
  return distance;
}

/// Returns an element with as many digits as its type can tell apart.
inline std::string element_text(const HostValues& values, std::size_t index) {
  const double value = values.elements[index];
  if (!is_floating(values.dtype) || values.dtype == DType::float64) return all_digits(value);
  char digits[32];
  return {digits, std::to_chars(digits, digits + sizeof digits, static_cast<float>(value)).ptr};
}

/// Completes a sentence whose subject is the tensor, as in "is 5, but 2.5 on one device".
inline std::string describe_difference(const HostValues& expected, const HostValues& found,
                                       std::size_t index) {
  if (expected.shape != found.shape) {
    return concat("has shape ", found.shape, ", but ", expected.shape, " on one device");
  }
  Shape place = expected.shape;
  auto rest = static_cast<std::int64_t>(index);
  for (int d = place.dims() - 1; d >= 0; --d) {
    place[d] = rest % expected.shape[d];
    rest /= expected.shape[d];
  }
  return concat("is ", element_text(found, index),
                expected.elements.size() > 1 ? concat(" at ", place) : "", ", but ",
                element_text(expected, index), " on one device");
}

}  // namespace lockstep::detail
