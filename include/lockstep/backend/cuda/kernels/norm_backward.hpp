#pragma once

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cuda/kernels/channels.hpp"
#include "lockstep/backend/cuda/kernels/relu_mask.hpp"

// Batch norm's backward pass. One launch computes two sums for each channel, and a second the
// input's gradient. Between them the caller can all-reduce the sums.
namespace lockstep::detail::cuda {

/// The inputs that both launches read.
template <class T>
struct NormGradients {
  using W = Wide<T>;

  struct Row {
    Fetched<T> grad;
    Fetched<T> x;
    Fetched<T> extra;
    unsigned passes;  ///< The bits of the mask.
  };

  const T* grad;
  const T* x;
  const T* extra;  ///< The addend, the ReLU's output or null. No call has both.
  bool has_relu_output;
  ReluMask mask;
  const W* statistics;

  explicit NormGradients(const NormBackward& in)
      : grad(in.grad->as<T>()),
        x(in.x->as<T>()),
        extra(data_or_null<T>(in.addend != nullptr ? in.addend : in.relu_output)),
        has_relu_output(in.relu_output != nullptr),
        mask(in.relu_mask, *in.x),
        statistics(in.statistics->as<W>()) {}

  __device__ Row read(const Tiling& tiling, const typename Channels<T>::Strip& strip,
                      Index row) const {
    return {strip.read(grad, row), strip.read(x, row),
            extra != nullptr ? strip.read(extra, row) : Fetched<T>{},
            mask.data != nullptr ? mask.at(tiling, row) : ~0U};
  }

  /// Returns the incoming gradient, or zero where the fused ReLU cut the output off.
  __device__ Pack<W, lanes_of<T>> masked_grads(const Row& row) const {
    Pack<W, lanes_of<T>> grads;
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < lanes_of<T>; ++lane) {
      if (has_relu_output) {
        grads[lane] = row.extra[lane] <= 0 ? W(0) : row.grad[lane];
      } else {
        grads[lane] = (row.passes >> lane & 1U) != 0 ? row.grad[lane] + row.extra[lane] : W(0);
      }
    }
    return grads;
  }
};

/// Sums the gradient, and the gradient times the normalised input, over each channel's rows.
template <class T>
struct NormSumsBody {
  static constexpr int lanes = lanes_of<T>;
  static constexpr bool is_register_bound = lanes > 4;
  using W = Wide<T>;

  Tiling tiling;
  Channels<T> channels;
  NormGradients<T> in;
  W* out;
  W* dweight;
  W* dbias;
  T* total;  ///< May be null.

  __device__ void operator()() const {
    const auto strip = channels.strip(tiling);
    const Pack<W, lanes> mean = strip.per_channel(in.statistics);
    W sums[2 * lanes] = {};
    for_each_row<2>(
        tiling, [&](Index row) { return in.read(tiling, strip, row); },
        [&](const typename NormGradients<T>::Row& values, Index row) {
          // The sums are those of the rounded gradient, which is what the second launch reads.
          const Pack<T> grads = converted<T>(in.masked_grads(values));
          if (total != nullptr) strip.write(total, row, grads);
          LOCKSTEP_UNROLL
          for (int lane = 0; lane < lanes; ++lane) {
            const W grad = grads[lane];
            sums[lane] += grad;
            sums[lanes + lane] += grad * (values.x[lane] - mean[lane]);
          }
        });
    if (!tiling.reduce_item(sums, 2 * lanes, W(0), [](W a, W b) { return a + b; })) return;
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      if (lane >= strip.count) break;
      const Index c = strip.first + lane;
      const W along = tiling.terms > 0 ? sums[lanes + lane] * in.statistics[channels.size + c] : 0;
      out[c] = sums[lane];
      out[channels.size + c] = along;
      if (dbias != nullptr) dbias[c] = sums[lane];
      if (dweight != nullptr) dweight[c] = along;
    }
  }
};

inline void norm_backward_sums(const Launcher& launcher, const View& sums, const View* dweight,
                               const View* dbias, const NormBackward& in) {
  with_floating(in.x->dtype, [&]<class T>() {
    using W = Wide<T>;
    const NormGradients<T> inputs(in);
    T* total = data_or_null<T>(in.total);
    launch_tiles(launcher,
                 NormSumsBody<T>{Channels<T>::tile(launcher, *in.x),
                                 {*in.x, {inputs.grad, inputs.x, inputs.extra, total}},
                                 inputs,
                                 sums.as<W>(),
                                 data_or_null<W>(dweight),
                                 data_or_null<W>(dbias),
                                 total},
                 2 * sizeof(Pack<W, lanes_of<T>>));
  });
}

/// Writes `dx = weight / deviation * (grad - mean(grad) - n * mean(grad * n))`, where n is the
/// normalised input. If `sums` is null, the statistics were constants, and both means are left out.
template <class T>
struct NormBackwardBody {
  static constexpr int lanes = lanes_of<T>;
  static constexpr bool is_register_bound = lanes > 4;
  using W = Wide<T>;
  using Values = Pack<W, lanes>;

  Tiling tiling;
  Channels<T> channels;
  NormGradients<T> in;
  const T* weight;
  const W* sums;
  T* dx;
  T* dresidual;

  __device__ void operator()() const {
    const auto strip = channels.strip(tiling);
    const Values mean = strip.per_channel(in.statistics);
    Values scale = strip.per_channel(in.statistics + channels.size);
    Values mean_grad = sums != nullptr ? strip.per_channel(sums) : Values{};
    Values slope = sums != nullptr ? strip.per_channel(sums + channels.size) : Values{};
    const Values weights = weight != nullptr ? strip.per_channel(weight) : repeated<lanes>(W(1));
    const W share = 1 / in.statistics[2 * channels.size];
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      mean_grad[lane] *= share;
      slope[lane] *= share * scale[lane];
      scale[lane] *= weights[lane];
    }
    const auto read = [&](Index row) { return in.read(tiling, strip, row); };
    const auto write = [&](const typename NormGradients<T>::Row& values, Index row) {
      Values grad = in.masked_grads(values);
      if (dresidual != nullptr) strip.write(dresidual, row, grad);
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        if (sums != nullptr) {
          grad[lane] -= mean_grad[lane] + (values.x[lane] - mean[lane]) * slope[lane];
        }
        grad[lane] *= scale[lane];
      }
      strip.write(dx, row, grad);
    };
    // A register-bound body has half as many threads running, so each needs twice the loads in
    // flight.
    for_each_row<is_register_bound ? 2 : 1>(tiling, read, write);
  }
};

inline void norm_backward(const Launcher& launcher, const View& dx, const View* dresidual,
                          const View* sums, const NormBackward& in) {
  if (dx.numel() == 0) return;
  with_floating(dx.dtype, [&]<class T>() {
    const NormGradients<T> inputs(in);
    T* passed = data_or_null<T>(dresidual);
    const Tiling tiling = Channels<T>::tile(launcher, dx);
    launcher.launch(
        tiling.tiles, tiling.splits, 0,
        NormBackwardBody<T>{tiling,
                            {dx, {inputs.grad, inputs.x, inputs.extra, dx.data, passed}},
                            inputs,
                            data_or_null<T>(in.weight),
                            data_or_null<Wide<T>>(sums),
                            dx.as<T>(),
                            passed});
  });
}

}  // namespace lockstep::detail::cuda
