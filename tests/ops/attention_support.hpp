#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <vector>

#include "ops/support.hpp"

namespace lockstep::test::ops::attention {

/// While it lives, the first devices have no fused kernels, and so run the tiled form.
class TiledOnly {
 public:
  TiledOnly() {
    for (int i = 0; i < count; ++i) previous_[i] = detail::queue_of(device(i)).set_fused(nullptr);
  }
  TiledOnly(const TiledOnly&) = delete;
  TiledOnly& operator=(const TiledOnly&) = delete;
  ~TiledOnly() {
    // The order is reversed, since a device may be listed twice.
    for (int i = count - 1; i >= 0; --i) detail::queue_of(device(i)).set_fused(previous_[i]);
  }

 private:
  static constexpr int count = 4;
  detail::FusedKernels* previous_[count] = {};
};

/// Runs `body` with the device's fused kernels, and with the tiled form. A GPU has only the latter.
inline void in_each_form(const std::function<void()>& body) {
  if (device().is_cpu()) {
    INFO("fused");
    body();
  }
  INFO("tiled");
  const TiledOnly tiled;
  body();
}

/// Checks that the greatest error is within `tolerance` of the greatest expected value, or of 1.
inline void check_close(const Real& found, const Real& expected, double tolerance) {
  REQUIRE(found.shape() == expected.shape());
  const Values ours = found.to_vector();
  const Values theirs = expected.to_vector();
  double greatest = 1;
  double error = 0;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    const double distance = std::fabs(ours[i] - theirs[i]);
    greatest = std::max(greatest, std::fabs(theirs[i]));
    error = std::max(error, std::isnan(distance) ? infinity : distance);
  }
  CHECK(error <= tolerance * greatest);
}

}  // namespace lockstep::test::ops::attention
