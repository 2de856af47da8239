#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cuda/kernels/channels.hpp"
#include "lockstep/backend/cuda/kernels/relu_mask.hpp"

// Batch norm's forward pass. One launch computes this replica's moments, and a second normalises.
// Between them the caller can all-reduce the moments, which have one row, or *part*, for each
// replica.
namespace lockstep::detail::cuda {

/// Computes each channel's mean and sum of squared deviations in one pass. A plain sum of squares
/// would lose its digits to cancellation if the mean were far from zero. So values are taken
/// relative to an *origin*, the median of three rows, which lies among the data even if one of
/// those rows is an outlier.
template <class T>
struct NormMomentsBody {
  static constexpr int lanes = lanes_of<T>;
  using W = Wide<T>;
  using Strip = typename Channels<T>::Strip;

  Tiling tiling;
  Channels<T> channels;
  const T* x;
  W* moments;
  int parts;
  int part;

  __device__ void operator()() const {
    const Strip strip = channels.strip(tiling);
    const Pack<W, lanes> origin = origin_of(strip);
    W sums[2 * lanes] = {};
    for_each_row<Tiling::terms_per_thread>(
        tiling, [&](Index row) { return strip.read(x, row); },
        [&](const Fetched<T>& values, Index /*row*/) {
          LOCKSTEP_UNROLL
          for (int lane = 0; lane < lanes; ++lane) {
            const W deviation = values[lane] - origin[lane];
            sums[lane] += deviation;
            sums[lanes + lane] += deviation * deviation;
          }
        });
    if (!tiling.reduce_item(sums, 2 * lanes, W(0), [](W a, W b) { return a + b; })) return;
    const auto rows = static_cast<W>(tiling.terms);
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      if (lane >= strip.count) break;
      const W shift = rows > 0 ? sums[lane] / rows : W(0);
      const W squares = sums[lanes + lane] - shift * sums[lane];
      write(strip.first + lane, origin[lane] + shift);
      write(channels.size + strip.first + lane, squares < 0 ? W(0) : squares);
    }
    if (strip.first == 0) write(2 * channels.size, rows);
  }

  __device__ Pack<W, lanes> origin_of(const Strip& strip) const {
    Pack<W, lanes> origin{};
    if (tiling.terms == 0) return origin;
    // These fractions are irregular, so that the rows are unlikely to be the corners of images.
    const Fetched<T> a = strip.read(x, tiling.terms * 53 / 257);
    const Fetched<T> b = strip.read(x, tiling.terms * 137 / 257);
    const Fetched<T> c = strip.read(x, tiling.terms * 211 / 257);
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      const W low = std::fmin(W(a[lane]), W(b[lane]));
      const W high = std::fmax(W(a[lane]), W(b[lane]));
      origin[lane] = std::fmax(low, std::fmin(high, W(c[lane])));
    }
    return origin;
  }

  /// Writes to this replica's part and zeroes the others, so that an all-reduce gathers the parts.
  __device__ void write(Index column, W value) const {
    LOCKSTEP_NO_UNROLL
    for (int p = 0; p < parts; ++p) {
      moments[p * (2 * channels.size + 1) + column] = p == part ? value : W(0);
    }
  }
};

inline void norm_moments(const Launcher& launcher, const View& moments, int part, const View& x) {
  with_floating(x.dtype, [&]<class T>() {
    launch_tiles(launcher,
                 NormMomentsBody<T>{Channels<T>::tile(launcher, x),
                                    {x, {x.data}},
                                    x.as<T>(),
                                    moments.as<Wide<T>>(),
                                    static_cast<int>(moments.shape[0]),
                                    part},
                 2 * sizeof(Pack<Wide<T>, lanes_of<T>>));
  });
}

/// Computes the statistics of `norm_forward` from the moments, or from the running values if
/// `moments` is null. It saves them for backward, and updates the running values.
template <class W>
struct NormStatistics {
  struct OfChannel {
    W mean;
    W inverse_deviation;
  };

  Index channels;
  const W* moments;
  int parts;
  double eps;
  double momentum;
  W* running_mean;
  W* running_var;
  Index* batches_seen;
  W* out;
  AbortCheck check;  ///< Moments from an aborted collective must not reach the running values.

  /// Returns one channel's statistics. Every block that has the channel computes them, and just one
  /// of those passes `saves`, so that the running values are updated once.
  __device__ OfChannel of(Index c, bool saves) const {
    const OfChannel result =
        moments != nullptr ? of_batch(c, saves) : finish(running_mean[c], running_var[c]);
    if (saves) {
      out[c] = result.mean;
      out[channels + c] = result.inverse_deviation;
    }
    return result;
  }

  __device__ void save_counts(Index own_rows) const {
    double rows = moments != nullptr ? 0 : static_cast<double>(own_rows);
    for (int part = 0; part < parts; ++part) rows += moments[(part + 1) * (2 * channels + 1) - 1];
    out[2 * channels] = static_cast<W>(rows);
    if (moments != nullptr && batches_seen != nullptr && !check.is_aborted()) ++*batches_seen;
  }

  /// Merges the parts' moments (Chan et al., 1979). The order is fixed, so every replica gets the
  /// same bits.
  __device__ OfChannel of_batch(Index c, bool saves) const {
    double rows = 0;
    double mean = 0;
    double squares = 0;
    LOCKSTEP_NO_UNROLL
    for (int part = 0; part < parts; ++part) {
      const W* own = moments + part * (2 * channels + 1);
      const double more = own[2 * channels];
      if (more == 0) continue;
      const double share = more / (rows + more);
      const double gap = own[c] - mean;
      squares += own[channels + c] + gap * (gap * (rows * share));
      mean += gap * share;
      rows += more;
    }
    if (saves && rows > 1 && !check.is_aborted()) {
      blend(running_mean, c, mean);
      blend(running_var, c, squares / (rows - 1));
    }
    return finish(mean, rows > 0 ? squares / rows : 0);
  }

  __device__ void blend(W* running, Index c, double value) const {
    if (running != nullptr) running[c] = W((1 - momentum) * running[c] + momentum * value);
  }

  __device__ OfChannel finish(double mean, double variance) const {
    return {W(mean), W(1 / std::sqrt(variance + eps))};
  }
};

template <class T>
struct NormForwardBody {
  static constexpr int lanes = lanes_of<T>;
  static constexpr bool is_register_bound = lanes > 4;
  using W = Wide<T>;
  using Values = Pack<W, lanes>;

  struct Row {
    Fetched<T> x;
    Fetched<T> residual;
  };

  Tiling tiling;
  Channels<T> channels;
  NormStatistics<W> statistics;
  T* y;
  const T* x;
  const T* residual;
  const T* weight;
  const T* bias;
  bool relu;
  ReluMask mask;

  __device__ void operator()() const {
    W* block_means = shared_cells<W>();
    W* block_scales = block_means + tiling.items_per_block * lanes;
    prepare(block_means, block_scales);
    __syncthreads();
    const auto strip = channels.strip(tiling);
    const Values mean = load<lanes>(block_means + tiling.item_in_block() * lanes, strip.count, {});
    const Values scale =
        load<lanes>(block_scales + tiling.item_in_block() * lanes, strip.count, {});
    const Values shift = bias != nullptr ? strip.per_channel(bias) : Values{};
    // With half as many threads running, each needs twice the loads in flight.
    for_each_row<is_register_bound ? 4 : 2>(
        tiling,
        [&](Index row) {
          return Row{strip.read(x, row),
                     residual != nullptr ? strip.read(residual, row) : Fetched<T>{}};
        },
        [&](const Row& in, Index row) {
          Values out;
          LOCKSTEP_UNROLL
          for (int lane = 0; lane < lanes; ++lane) {
            const W value =
                (in.x[lane] - mean[lane]) * scale[lane] + shift[lane] + in.residual[lane];
            out[lane] = relu && value < 0 ? W(0) : value;
          }
          strip.write(y, row, out);
          if (mask.data != nullptr) mask.at(tiling, row) = ReluMask::bits_of<T>(out);
        });
  }

  /// Writes the means and scales of this block's channels to shared memory.
  __device__ void prepare(W* means, W* scales) const {
    const Index first = tiling.first_item() * lanes;
    const int count = lanes_before(channels.size, first, tiling.items_per_block * lanes);
    for (int i = static_cast<int>(threadIdx.x); i < count; i += block_threads) {
      const auto channel = statistics.of(first + i, blockIdx.y == 0);
      means[i] = channel.mean;
      scales[i] = channel.inverse_deviation * (weight != nullptr ? W(weight[first + i]) : W(1));
    }
    if (blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x == 0) {
      statistics.save_counts(tiling.terms);
    }
  }
};

inline void norm_forward(const Launcher& launcher, const View& y, const View& statistics,
                         const NormForward& in) {
  const View& x = *in.x;
  with_floating(x.dtype, [&]<class T>() {
    using W = Wide<T>;
    const T* residual = data_or_null<T>(in.residual);
    AbortCheck aborts;
    if (in.last_abort) aborts = abort_check(launcher.gpu(), *in.last_abort);
    const NormStatistics<W> source{
        x.shape[1],
        data_or_null<W>(in.moments),
        in.moments != nullptr ? static_cast<int>(in.moments->shape[0]) : 0,
        in.eps,
        in.momentum,
        data_or_null<W>(in.running_mean),
        data_or_null<W>(in.running_var),
        data_or_null<Index>(in.batches_seen),
        statistics.as<W>(),
        aborts};
    const Tiling tiling = Channels<T>::tile(launcher, x);
    launcher.launch(tiling.tiles, tiling.splits,
                    shared_header_bytes + 2 * sizeof(Pack<W, lanes_of<T>>) * tiling.items_per_block,
                    NormForwardBody<T>{tiling,
                                       {x, {x.data, y.data, residual}},
                                       source,
                                       y.as<T>(),
                                       x.as<T>(),
                                       residual,
                                       data_or_null<T>(in.weight),
                                       data_or_null<T>(in.bias),
                                       in.relu,
                                       {in.relu_mask, x}});
  });
}

}  // namespace lockstep::detail::cuda
