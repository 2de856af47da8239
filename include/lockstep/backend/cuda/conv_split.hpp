#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "lockstep/core/config.hpp"

namespace lockstep::detail::cuda {

/// Beyond 2^31 elements cuDNN may have only its catch-all engine, or want gigabytes of workspace,
/// so a larger batch is convolved in pieces. Tests lower this limit.
LOCKSTEP_VISIBLE inline std::atomic<std::int64_t>& most_conv_elements() {
  static constinit std::atomic<std::int64_t> most{INT32_MAX};
  return most;
}

/// Returns how many images to convolve at once. It takes the fewest pieces that fit the limit and
/// makes them about equal, so that no piece is too small to fill the GPU.
inline std::int64_t images_in_piece(std::int64_t images, std::int64_t image_elements) {
  const std::int64_t most = std::max<std::int64_t>(most_conv_elements() / image_elements, 1);
  const std::int64_t pieces = (images + most - 1) / most;
  return (images + pieces - 1) / pieces;
}

}  // namespace lockstep::detail::cuda
