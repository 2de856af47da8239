#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/scratch.hpp"
#include "lockstep/backend/cpu/widened.hpp"

namespace lockstep::detail::cpu {

/// Sums over rows are taken in T for this many, and those are added in double.
inline constexpr Index norm_block_rows = 128;

/// Every channel's mean and sum of squared deviations, grown by merging (Chan et al., 1979).
class ChannelMoments {
 public:
  explicit ChannelMoments(Index channels)
      : channels_(channels), means_(channels, 0), squares_(channels, 0) {}

  double rows() const { return rows_; }
  double mean(Index c) const { return means_[c]; }
  double squares(Index c) const { return squares_[c]; }

  /// Takes in `rows` more, whose moments are `mean_of(c)` and `squares_of(c)`.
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

/// One pass. Each block is measured from the mean of all before it, so little cancels; blocks grow
/// from a single row, so that this mean is a fair one.
template <class T>
void norm_moments_as(T* out, const T* x, Index rows, Index channels) {
  ChannelMoments moments(channels);
  const Scratch<T> work(3 * channels);
  T* origin = work.data();
  T* sums = origin + channels;
  T* squares = sums + channels;
  for (Index done = 0; done < rows;) {
    const Index count = std::min({std::max<Index>(done, 1), norm_block_rows, rows - done});
    const T* block = x + done * channels;
    for (Index c = 0; c < channels; ++c) origin[c] = done > 0 ? T(moments.mean(c)) : x[c];
    std::fill_n(sums, 2 * channels, T(0));
    vectorized<T>([=]() LOCKSTEP_INLINE {
      for_each_interleaved(count, [&](Index row) LOCKSTEP_INLINE {
        for_each_lane(channels, [&](Index c) {
          const T deviation = block[row * channels + c] - origin[c];
          sums[c] += deviation;
          squares[c] += deviation * deviation;
        });
      });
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

/// Each channel's weight over its deviation.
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
  vectorized<T>([=]() LOCKSTEP_INLINE {
    for_each_interleaved(rows, [&](Index row) LOCKSTEP_INLINE {
      const Index first = row * channels;
      for_each_lane(channels, [&](Index c) {
        T value = (x[first + c] - statistics[c]) * scales[c] + shifts[c];
        if (residual != nullptr) value += residual[first + c];
        y[first + c] = kept_if(!(relu & (value < 0)), value);
      });
    });
  });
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

/// The gradient that reaches the norm through its optional ReLU.
template <class T>
struct GatedGradient {
  const T* grad;
  const T* relu_output;

  LOCKSTEP_INLINE T operator[](Index i) const {
    return relu_output != nullptr ? kept_if(!(relu_output[i] <= 0), grad[i]) : grad[i];
  }
};

template <class T>
void norm_backward_sums_as(T* out, const NormBackward& in) {
  const Index rows = in.x->shape[0];
  const Index channels = in.x->shape[1];
  const WideInput input(in.x);
  const WideInput incoming(in.grad);
  const WideInput gate(in.relu_output);
  const GatedGradient<T> grad{incoming.as<T>(), gate.as<T>()};
  const T* x = input.as<T>();
  const T* statistics = in.statistics->as<T>();
  const Scratch<double> totals(2 * channels, 0);
  for (Index done = 0; done < rows; done += norm_block_rows) {
    const Index count = std::min(norm_block_rows, rows - done);
    std::fill_n(out, 2 * channels, T(0));
    vectorized<T>([=]() LOCKSTEP_INLINE {
      for_each_interleaved(count, [&](Index row) LOCKSTEP_INLINE {
        const Index first = (done + row) * channels;
        for_each_lane(channels, [&](Index c) {
          const T g = grad[first + c];
          out[c] += g;
          out[channels + c] += g * (x[first + c] - statistics[c]);
        });
      });
    });
    for (Index c = 0; c < 2 * channels; ++c) totals[c] += out[c];
  }
  for (Index c = 0; c < channels; ++c) {
    out[c] = T(totals[c]);
    out[channels + c] = rows > 0 ? T(totals[channels + c] * statistics[channels + c]) : T(0);
  }
}

inline void norm_backward_sums(const View& sums, const View* dweight, const View* dbias,
                               const NormBackward& in) {
  const Index channels = in.x->shape[1];
  with_wide(sums.dtype, [&]<class T>() {
    norm_backward_sums_as(sums.as<T>(), in);
    if (dbias != nullptr) std::copy_n(sums.as<T>(), channels, dbias->as<T>());
    if (dweight != nullptr) std::copy_n(sums.as<T>() + channels, channels, dweight->as<T>());
  });
}

template <class T>
void norm_backward_as(T* dx, T* dresidual, const T* sums, const NormBackward& in) {
  const Index rows = in.x->shape[0];
  const Index channels = in.x->shape[1];
  const WideInput input(in.x);
  const WideInput incoming(in.grad);
  const WideInput gate(in.relu_output);
  const GatedGradient<T> grad{incoming.as<T>(), gate.as<T>()};
  const T* x = input.as<T>();
  const T* statistics = in.statistics->as<T>();
  const Scratch<T> work(3 * channels);
  T* scales = work.data();
  T* means = scales + channels;
  T* slopes = means + channels;
  write_scales(scales, statistics, in.weight, channels);
  for (Index c = 0; sums != nullptr && c < channels; ++c) {
    means[c] = sums[c] / statistics[2 * channels];
    slopes[c] = sums[channels + c] / statistics[2 * channels] * statistics[channels + c];
  }
  vectorized<T>([=]() LOCKSTEP_INLINE {
    for_each_interleaved(rows, [&](Index row) LOCKSTEP_INLINE {
      const Index first = row * channels;
      if (dresidual != nullptr) {
        for_each_lane(channels, [&](Index c) { dresidual[first + c] = grad[first + c]; });
      }
      if (sums == nullptr) {
        for_each_lane(channels, [&](Index c) { dx[first + c] = grad[first + c] * scales[c]; });
        return;
      }
      for_each_lane(channels, [&](Index c) {
        const T deviation = x[first + c] - statistics[c];
        dx[first + c] = (grad[first + c] - means[c] - deviation * slopes[c]) * scales[c];
      });
    });
  });
}

inline void norm_backward(const View& dx, const View* dresidual, const View* sums,
                          const NormBackward& in) {
  if (dx.numel() == 0) return;
  const WideOutput result(&dx);
  const WideOutput passed(dresidual);
  with_wide(dx.dtype, [&]<class T>() {
    norm_backward_as<T>(result.as<T>(), passed.as<T>(), sums != nullptr ? sums->as<T>() : nullptr,
                        in);
  });
}

}  // namespace lockstep::detail::cpu
