#pragma once

#include <cstdint>

#include "lockstep/core/config.hpp"
#include "lockstep/core/view.hpp"

// The argument types of the fused kernels for layer norm, RMS norm and group norm.
namespace lockstep::detail {

/// Says which elements share their statistics, and where they lie. Memory is row-major
/// [samples, channels, positions], or [samples, positions, channels] if it is channels-last. A
/// *group* is `width` neighbouring channels of one sample, at all positions. So for a layer norm a
/// sample has one group and one position, and each of its elements is a channel.
struct GroupLayout {
  std::int64_t samples = 0;
  std::int64_t groups = 1;  ///< The number of groups in each sample.
  std::int64_t width = 0;
  std::int64_t positions = 1;
  bool is_channels_last = false;  ///< Is false if there is one position, where the two are equal.

  LOCKSTEP_HOST_DEVICE std::int64_t channels() const { return groups * width; }
  LOCKSTEP_HOST_DEVICE std::int64_t group_size() const { return width * positions; }
  LOCKSTEP_HOST_DEVICE std::int64_t sample_size() const { return groups * group_size(); }

  /// Returns the offset of a group's first element.
  LOCKSTEP_HOST_DEVICE std::int64_t start_of(std::int64_t sample, std::int64_t group) const {
    return sample * sample_size() + group * (is_channels_last ? width : group_size());
  }
  /// Returns the distance from a group's first element to its element number `i`.
  LOCKSTEP_HOST_DEVICE std::int64_t offset_in_group(std::int64_t i) const {
    return is_channels_last ? i / width * channels() + i % width : i;
  }
};

/// A norm that takes its statistics from each sample alone.
struct SampleNorm {
  /// The number of values that forward saves for each group. They are a `math::GroupStatistics`.
  static constexpr std::int64_t statistics_per_group = 4;

  GroupLayout layout{};
  bool centres = true;  ///< Whether it subtracts the mean, which RMS norm does not.
  double eps = 0;
};

/// The inputs of both passes. The views have one real type T.
struct SampleNormInputs {
  SampleNorm norm{};
  /// Row-major [samples, sample_size], with each row as the layout says. A group has at least two
  /// elements, but there may be no samples.
  const View* x = nullptr;
  const View* weight = nullptr;  ///< Dense, with one element for each channel, or null.
  const View* bias = nullptr;    ///< Like `weight`. Backward does not read it.
};

/// The outputs of backward. Each is null if that gradient is not wanted.
struct SampleNormGradients {
  const View* dx = nullptr;  ///< Like `x`. It may be exactly the incoming gradient.
  /// These two are dense and of Wide<T>, and get zeros if there are no samples.
  const View* dweight = nullptr;
  const View* dbias = nullptr;
  /// An input like `x` that is added to `dx`, only where `accepts_sample_norm_addend`.
  const View* addend = nullptr;
};

}  // namespace lockstep::detail
