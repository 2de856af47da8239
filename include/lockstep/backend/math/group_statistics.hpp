#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "lockstep/backend/sample_norm.hpp"
#include "lockstep/core/config.hpp"

// The arithmetic of layer norm, RMS norm and group norm. W is the wide type.
//
// One pass over a group sums its values and their squares. Those sums cancel if the mean is far
// from zero, and overflow or vanish for huge or tiny values. So the values are first scaled by a
// power of two and taken relative to an origin, which costs one multiply-add. A kernel guesses the
// two, and the sums show whether the guess was good. In the rare case that it was not, they give a
// better one for another pass.
namespace lockstep::detail::math {

/// The sum of some values, and their dot product with others. Forward takes that product with the
/// values themselves, and backward with the normalised input.
template <class W>
struct SumAndDot {
  W sum = 0;
  W dot = 0;

  LOCKSTEP_HOST_DEVICE void add(W value, W other) {
    sum += value;
    dot += value * other;
  }
  LOCKSTEP_HOST_DEVICE SumAndDot& operator+=(const SumAndDot& more) {
    sum += more.sum;
    dot += more.dot;
    return *this;
  }
  LOCKSTEP_HOST_DEVICE SumAndDot operator*(W factor) const { return {sum * factor, dot * factor}; }
};

/// What forward saves for each group. The mean is split between `origin` and `offset`, because one
/// number would round away deviations that are small beside it.
template <class W>
struct GroupStatistics {
  W prescale = 1;
  W origin = 0;
  W scale = 0;
  W offset = 0;

  LOCKSTEP_HOST_DEVICE W moved(W x) const { return x * prescale - origin; }
  LOCKSTEP_HOST_DEVICE W normalised(W x) const { return moved(x) * scale + offset; }

  /// Returns the gradient of `x`. `grad` is that of `normalised(x)`, and `means` is the group's
  /// result of `NormFormula::gradient_means`.
  LOCKSTEP_HOST_DEVICE W input_gradient(W x, W grad, const SumAndDot<W>& means) const {
    return (grad - means.sum - normalised(x) * means.dot) * (scale * prescale);
  }
};

static_assert(sizeof(GroupStatistics<float>) == SampleNorm::statistics_per_group * sizeof(float));

/// Turns a group's sums into its statistics. A kernel uses it like this:
///
///     GroupStatistics<W> statistics = formula.guess(group);
///     int pass = 0;
///     while (!formula.settle(statistics, sums_of_moved_values(statistics), pass)) ++pass;
template <class W>
class NormFormula {
 public:
  explicit NormFormula(const SampleNorm& norm)
      : eps_(static_cast<W>(norm.eps)),
        share_(static_cast<W>(1 / static_cast<double>(norm.layout.group_size()))),
        centres_(norm.centres) {
    // These fractions are irregular, so that the probes are unlikely to be the corners of images.
    int i = 0;
    for (const std::int64_t numerator : {53, 137, 211}) {
      probes_[i++] = norm.layout.offset_in_group(norm.layout.group_size() * numerator / 257);
    }
  }

  /// The first origin is the median of three elements. That is exact for a constant, and lies among
  /// the data even if one of the three is an outlier. `group` points to the group's first element.
  template <class T>
  LOCKSTEP_HOST_DEVICE GroupStatistics<W> guess(const T* group) const {
    if (!centres_) return {};
    const W a = group[probes_[0]];
    const W b = group[probes_[1]];
    const W c = group[probes_[2]];
    const W low = a < b ? a : b;
    const W high = a < b ? b : a;
    const W capped = c < high ? c : high;
    return {1, low < capped ? capped : low};
  }

  /// Takes the sums of `statistics.moved(x)` and of its squares over a group. If they are accurate,
  /// it completes the statistics and returns true. Otherwise it improves the origin or the
  /// prescale, and the caller must sum again. `pass` counts from 0, and bounds the number of
  /// repeats.
  LOCKSTEP_HOST_DEVICE bool settle(GroupStatistics<W>& statistics, const SumAndDot<W>& sums,
                                   int pass) const {
    const W mean = centres_ ? sums.sum * share_ : W(0);
    const W difference = sums.dot * share_ - mean * mean;
    const W variance = difference < 0 ? W(0) : difference;
    if (pass < last_pass && improve(statistics, mean, variance)) return false;
    statistics.scale = 1 / std::sqrt(variance + eps_ * statistics.prescale * statistics.prescale);
    statistics.offset = -mean * statistics.scale;
    return true;
  }

  /// Takes a group's sums of the gradient of the normalised input, and of its products with that
  /// input. Returns the parts of the gradient that pass through the mean and the variance.
  LOCKSTEP_HOST_DEVICE SumAndDot<W> gradient_means(const SumAndDot<W>& sums) const {
    return {centres_ ? sums.sum * share_ : W(0), sums.dot * share_};
  }

 private:
  static constexpr bool is_float = sizeof(W) == sizeof(float);
  static constexpr int last_pass = 3;
  static constexpr W greatest = is_float ? FLT_MAX : DBL_MAX;
  /// Below this variance, squares may have lost digits as subnormal numbers.
  static constexpr W least_variance = is_float ? 0x1p-100 : 0x1p-900;
  /// This factor, or its inverse, brings any squares that vanish or overflow well into range.
  static constexpr W growth = is_float ? 0x1p90 : 0x1p600;

  LOCKSTEP_HOST_DEVICE bool improve(GroupStatistics<W>& statistics, W mean, W variance) const {
    if (!(variance + mean * mean <= greatest)) return rescale(statistics, 1 / growth);
    // An origin within four deviations of the mean costs the variance about four bits at most.
    if (mean * mean > 16 * variance) {
      statistics.origin += mean;
      return true;
    }
    // Large values with so little variance are constant, and must not be scaled up.
    const bool is_tiny = variance + eps_ < least_variance && std::fabs(statistics.origin) < 1;
    return is_tiny && rescale(statistics, growth);
  }

  /// Refuses a second time, since the sums of an input with an infinity or a NaN never improve.
  LOCKSTEP_HOST_DEVICE static bool rescale(GroupStatistics<W>& statistics, W factor) {
    if (statistics.prescale != 1) return false;
    statistics.prescale = factor;
    statistics.origin *= factor;
    return true;
  }

  W eps_;
  W share_;
  bool centres_;
  std::int64_t probes_[3] = {};
};

}  // namespace lockstep::detail::math
