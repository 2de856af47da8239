#pragma once

#include <cstdint>
#include <limits>
#include <utility>

#include "lockstep/backend/array.hpp"

// A loss's scale, and the rule that changes it. All of it is computed on a device, on arrays of one
// double, so that the host never has to know whether a step overflowed.
namespace lockstep::detail {

/// A number that the host has given or that a device computes. Its memory is never written again,
/// so graphs may save it, and replicas may read it at the same time.
class DeviceNumber {
 public:
  explicit DeviceNumber(double value) : value_(value) {}
  explicit DeviceNumber(Array computed) : computed_(std::move(computed)) {}

  Array on(Device device) const {
    if (!computed_.defined()) return full_array({}, value_, DType::float64, device);
    return computed_.device() == device ? computed_ : transferred(computed_, device);
  }

  /// Waits for the device, if one computes the number.
  double read() const {
    double value = value_;
    if (computed_.defined()) {
      copy_bytes(Device(), &value, computed_.device(), computed_.data, sizeof value);
    }
    return value;
  }

 private:
  double value_ = 0;
  Array computed_;
};

/// Returns `F(inputs...)` as one double. A comparison gives 0 or 1.
template <class F, class... Inputs>
Array computed_number(Device device, const Inputs&... inputs) {
  const Array result =
      empty_array({}, math::is_predicate<F> ? DType::boolean : DType::float64, device);
  map_into<F>(result, inputs...);
  return math::is_predicate<F> ? converted(result, result.strides, DType::float64) : result;
}

inline Array rounded_to_float(const Array& number) {
  const Array narrow = converted(number, number.strides, DType::float32);
  return converted(narrow, narrow.strides, DType::float64);
}

struct LossScale {
  /// The scale is always a `float` in this range, so its inverse is finite and not zero.
  static constexpr double least = std::numeric_limits<float>::min();
  static constexpr double greatest = std::numeric_limits<float>::max();

  Array inverse_on(Device device) const {
    return rounded_to_float(computed_number<math::Div>(device, Scalar(1), scale.on(device)));
  }

  /// Returns the scale for the next iteration. `overflows` is not zero if this one had any.
  LossScale next(const Array& overflows, double growth_factor, double backoff_factor,
                 std::int64_t growth_interval) const {
    const Device device = overflows.device();
    const Array present = scale.on(device);
    const Array count = computed_number<math::Add>(device, growth_tracker.on(device), Scalar(1));
    const Array is_due = computed_number<math::Equal>(device, count, Scalar(growth_interval));
    const Array factor = computed_number<math::Where>(
        device, overflows, Scalar(backoff_factor),
        computed_number<math::Where>(device, is_due, Scalar(growth_factor), Scalar(1)));
    const Array wanted = computed_number<math::Maximum>(
        device, computed_number<math::Mul>(device, present, factor), Scalar(least));
    const Array fits = computed_number<math::LessEqual>(device, wanted, Scalar(greatest));
    const Array restarts = computed_number<math::Add>(device, overflows, is_due);
    const DeviceNumber next_scale(
        rounded_to_float(computed_number<math::Where>(device, fits, wanted, present)));
    const DeviceNumber next_count(computed_number<math::Where>(device, restarts, Scalar(0), count));
    return {next_scale, next_count};
  }

  DeviceNumber scale{1.0};
  DeviceNumber growth_tracker{0.0};  ///< Counts the updates without an overflow.
};

}  // namespace lockstep::detail
