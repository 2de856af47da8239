#pragma once

#include <algorithm>

#include "lockstep/backend/cpu/norm.hpp"

namespace lockstep::detail::cpu {

/// The inputs of both backward kernels, widened to T.
template <class T>
class NormGradients {
 public:
  explicit NormGradients(const NormBackward& in)
      : rows(in.x->shape[0]),
        channels(in.x->shape[1]),
        statistics(in.statistics->as<T>()),
        x_(in.x),
        grad_(in.grad),
        relu_output_(in.relu_output) {}

  const T* x() const { return x_.as<T>(); }

  Prefetched<T> prefetched_from(Index first) const {
    const T* gate = relu_output_.as<T>();
    return {x() + first, grad_.as<T>() + first, gate != nullptr ? gate + first : nullptr};
  }

  /// Calls `visit(grad)`, where `grad(i)` returns the gradient of element i after it has passed
  /// back through the fused ReLU, if there is one.
  template <class Visit>
  void with_gradient(const Visit& visit) const {
    const T* grad = grad_.as<T>();
    const T* gate = relu_output_.as<T>();
    if (gate == nullptr) return visit([=](Index i) LOCKSTEP_IN_LOOP { return grad[i]; });
    visit([=](Index i) LOCKSTEP_IN_LOOP { return kept_if(!(gate[i] <= 0), grad[i]); });
  }

  const Index rows;
  const Index channels;
  const T* const statistics;

 private:
  WideInput x_;
  WideInput grad_;
  WideInput relu_output_;
};

template <class T>
void norm_backward_sums_as(T* out, const NormGradients<T>& in) {
  const Index channels = in.channels;
  const T* x = in.x();
  const T* means = in.statistics;
  const Scratch<double> totals(2 * channels, 0);
  for (Index done = 0; done < in.rows; done += summed_rows) {
    const Index first = done * channels;
    in.with_gradient([&](const auto& grad) {
      sum_channels(out, std::min(summed_rows, in.rows - done), channels, in.prefetched_from(first),
                   [=](Index i, Index c) LOCKSTEP_IN_LOOP {
                     const T g = grad(first + i);
                     return TwoTerms<T>{g, g * (x[first + i] - means[c])};
                   });
    });
    for (Index c = 0; c < 2 * channels; ++c) totals[c] += out[c];
  }
  for (Index c = 0; c < channels; ++c) {
    out[c] = T(totals[c]);
    out[channels + c] = in.rows > 0 ? T(totals[channels + c] * in.statistics[channels + c]) : T(0);
  }
}

inline void norm_backward_sums(const View& sums, const View* dweight, const View* dbias,
                               const NormBackward& in) {
  const Index channels = in.x->shape[1];
  with_wide(sums.dtype, [&]<class T>() {
    norm_backward_sums_as(sums.as<T>(), NormGradients<T>(in));
    if (dbias != nullptr) std::copy_n(sums.as<T>(), channels, dbias->as<T>());
    if (dweight != nullptr) std::copy_n(sums.as<T>() + channels, channels, dweight->as<T>());
  });
}

template <class T>
void norm_backward_as(T* dx, T* dresidual, const T* sums, const View* weight,
                      const NormGradients<T>& in) {
  const Index channels = in.channels;
  const T* statistics = in.statistics;
  const Scratch<T> work(3 * channels);
  T* scales = work.data();
  T* means = scales + channels;
  T* slopes = means + channels;
  write_scales(scales, statistics, weight, channels);
  for (Index c = 0; sums != nullptr && c < channels; ++c) {
    means[c] = sums[c] / statistics[2 * channels];
    slopes[c] = sums[channels + c] / statistics[2 * channels] * statistics[channels + c];
  }
  // With a residual there are two results. They are written block by block, so that the gradient is
  // still in the cache for the second.
  const Index block =
      dresidual != nullptr ? round_up(divide_up(4096, channels), rows_together) : in.rows;
  const T* x = in.x();
  for (Index done = 0; done < in.rows; done += block) {
    const Index first = done * channels;
    const auto write = [&](T* out, const auto& value) {
      map_channels(out + first, std::min(block, in.rows - done), channels,
                   in.prefetched_from(first),
                   [=](Index i, Index c) LOCKSTEP_IN_LOOP { return value(first + i, c); });
    };
    in.with_gradient([&](const auto& grad) {
      if (dresidual != nullptr) {
        write(dresidual, [=](Index i, Index) LOCKSTEP_IN_LOOP { return grad(i); });
      }
      if (sums == nullptr) {
        return write(dx, [=](Index i, Index c) LOCKSTEP_IN_LOOP { return grad(i) * scales[c]; });
      }
      write(dx, [=](Index i, Index c) LOCKSTEP_IN_LOOP {
        return (grad(i) - means[c] - (x[i] - statistics[c]) * slopes[c]) * scales[c];
      });
    });
  }
}

inline void norm_backward(const View& dx, const View* dresidual, const View* sums,
                          const NormBackward& in) {
  if (dx.numel() == 0) return;
  const WideOutput result(&dx);
  const WideOutput passed(dresidual);
  with_wide(dx.dtype, [&]<class T>() {
    norm_backward_as<T>(result.as<T>(), passed.as<T>(), sums != nullptr ? sums->as<T>() : nullptr,
                        in.weight, NormGradients<T>(in));
  });
}

}  // namespace lockstep::detail::cpu
