#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/channels.hpp"
#include "lockstep/backend/cpu/scratch.hpp"
#include "lockstep/backend/cpu/widened.hpp"

namespace lockstep::detail::cpu {

/// Accumulates each channel's mean and sum of squared deviations, by merging those of groups of
/// rows (Chan et al., 1979).
class ChannelMoments {
 public:
  explicit ChannelMoments(Index channels)
      : channels_(channels), means_(channels, 0), squares_(channels, 0) {}

  double rows() const { return rows_; }
  double mean(Index c) const { return means_[c]; }
  double squares(Index c) const { return squares_[c]; }

  /// Merges a group of `rows` rows, whose moments in channel c are `mean_of(c)` and
  /// `squares_of(c)`.
  template <class Mean, class Squares>
  void merge(double rows, const Mean& mean_of, const Squares& squares_of) {
    if (rows == 0) return;
    const double share = rows / (rows_ + rows);
    for (Index c = 0; c < channels_; ++c) {
      const double gap = mean_of(c) - means_[c];
      squares_[c] += squares_of(c) + gap * (gap * (rows_ * share));
      means_[c] += gap * share;
    }
    rows_ += rows;
  }

 private:
  Index channels_;
  Scratch<double> means_;
  Scratch<double> squares_;
  double rows_ = 0;
};

/// Computes the moments in one pass over `x`. Each block of rows sums its deviations from the mean
/// of all earlier rows, which avoids cancellation. The blocks start at one row and double in size,
/// so that this mean is a good estimate for the next block.
template <class T>
void norm_moments_as(T* out, const T* x, Index rows, Index channels) {
  ChannelMoments moments(channels);
  const Scratch<T> work(3 * channels);
  T* origin = work.data();
  T* sums = origin + channels;
  T* squares = sums + channels;
  for (Index done = 0; done < rows;) {
    const Index count = std::min({std::max<Index>(done, 1), summed_rows, rows - done});
    const T* block = x + done * channels;
    for (Index c = 0; c < channels; ++c) origin[c] = done > 0 ? T(moments.mean(c)) : x[c];
    sum_channels(sums, count, channels, {block}, [=](Index i, Index c) LOCKSTEP_IN_LOOP {
      const T deviation = block[i] - origin[c];
      return TwoTerms<T>{deviation, deviation * deviation};
    });
    const double share = 1 / double(count);
    moments.merge(
        double(count), [&](Index c) { return origin[c] + sums[c] * share; },
        [&](Index c) { return std::max(squares[c] - sums[c] * share * sums[c], 0.0); });
    done += count;
  }
  for (Index c = 0; c < channels; ++c) {
    out[c] = T(moments.mean(c));
    out[channels + c] = T(moments.squares(c));
  }
  out[2 * channels] = T(rows);
}

inline void norm_moments(const View& moments, int part, const View& x) {
  const WideInput input(&x);
  fill(moments, 0);
  with_wide(x.dtype, [&]<class T>() {
    norm_moments_as(moments.as<T>() + part * moments.shape[1], input.as<T>(), x.shape[0],
                    x.shape[1]);
  });
}

/// Merges the parts of `in.moments` in order, writes the result to `statistics`, and updates the
/// running statistics.
template <class T>
void use_batch_statistics(T* statistics, const NormForward& in) {
  const Index channels = in.x->shape[1];
  ChannelMoments all(channels);
  for (Index part = 0; part < in.moments->shape[0]; ++part) {
    const T* of = in.moments->as<T>() + part * (2 * channels + 1);
    all.merge(
        of[2 * channels], [&](Index c) { return of[c]; },
        [&](Index c) { return of[channels + c]; });
  }
  const auto blend = [&](const View* running, Index c, double value) {
    if (running == nullptr || all.rows() <= 1) return;
    running->as<T>()[c] = T((1 - in.momentum) * running->as<T>()[c] + in.momentum * value);
  };
  for (Index c = 0; c < channels; ++c) {
    statistics[c] = T(all.mean(c));
    statistics[channels + c] =
        T(1 / std::sqrt(all.squares(c) / std::max(all.rows(), 1.0) + in.eps));
    blend(in.running_mean, c, all.mean(c));
    blend(in.running_var, c, all.squares(c) / std::max(all.rows() - 1, 1.0));
  }
  statistics[2 * channels] = T(all.rows());
  if (in.batches_seen != nullptr) ++*in.batches_seen->as<std::int64_t>();
}

template <class T>
void use_running_statistics(T* statistics, const NormForward& in) {
  const Index channels = in.x->shape[1];
  for (Index c = 0; c < channels; ++c) {
    statistics[c] = in.running_mean->as<T>()[c];
    statistics[channels + c] = T(1 / std::sqrt(in.running_var->as<T>()[c] + in.eps));
  }
  statistics[2 * channels] = T(in.x->shape[0]);
}

/// Writes each channel's weight divided by its standard deviation.
template <class T>
void write_scales(T* scales, const T* statistics, const View* weight, Index channels) {
  const WideInput weights(weight);
  for (Index c = 0; c < channels; ++c) {
    scales[c] = statistics[channels + c] * (weight != nullptr ? weights.as<T>()[c] : T(1));
  }
}

template <class T>
void normalize(T* y, const T* statistics, const NormForward& in) {
  const Index rows = in.x->shape[0];
  const Index channels = in.x->shape[1];
  const WideInput input(in.x);
  const WideInput addend(in.residual);
  const WideInput bias(in.bias);
  const Scratch<T> work(2 * channels, T(0));
  T* scales = work.data();
  write_scales(scales, statistics, in.weight, channels);
  const T* shifts = in.bias != nullptr ? bias.as<T>() : scales + channels;
  const T* x = input.as<T>();
  const T* residual = addend.as<T>();
  const bool relu = in.relu;
  const auto write = [=](const auto& added) {
    map_channels(y, rows, channels, {x, residual, y}, [=](Index i, Index c) LOCKSTEP_IN_LOOP {
      const T value = added((x[i] - statistics[c]) * scales[c] + shifts[c], i);
      return kept_if(!(relu & (value < 0)), value);
    });
  };
  if (residual == nullptr) return write([](T value, Index) LOCKSTEP_IN_LOOP { return value; });
  write([=](T value, Index i) LOCKSTEP_IN_LOOP { return value + residual[i]; });
}

inline void norm_forward(const View& y, const View& statistics, const NormForward& in) {
  const WideOutput output(&y);
  with_wide(y.dtype, [&]<class T>() {
    if (in.moments != nullptr) {
      use_batch_statistics(statistics.as<T>(), in);
    } else {
      use_running_statistics(statistics.as<T>(), in);
    }
    normalize(output.as<T>(), statistics.as<T>(), in);
  });
}

}  // namespace lockstep::detail::cpu
