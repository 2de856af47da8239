#pragma once

#include <algorithm>

#include "lockstep/backend/cpu/sample_norm.hpp"

// The backward pass of layer norm, RMS norm and group norm. One loop over a group sums what its
// gradient needs, and a second writes that gradient while the group is still in the cache.
namespace lockstep::detail::cpu {

/// The backward pass over one chunk, whose samples `layout` counts.
template <class T>
struct SampleNormBackward {
  using Statistics = math::GroupStatistics<T>;
  using Sums = math::SumAndDot<T>;
  using Total = math::SumAndDot<double>;

  GroupLayout layout;
  math::NormFormula<T> formula;
  T* dx;  ///< Is null if it is not wanted, and may be `grad`.
  /// Each channel's gradients of the bias and the weight, to which this chunk adds.
  Total* totals;
  bool wants_totals;
  const T* grad;
  const T* x;
  const Statistics* statistics;
  const T* weight;

  /// With one position, each element of a sample has a weight of its own. The sums down the
  /// chunk's rows are taken in T.
  void one_position() const {
    const Index channels = layout.channels();
    const Scratch<T> partial(wants_totals ? 2 * channels : 0, T(0));
    for_each_group<T>(
        layout, [*this, sums = partial.data()]<int Lanes>(Index sample, Index group)
                    LOCKSTEP_IN_LOOP { this->template row_group<Lanes>(sample, group, sums); });
    for (Index c = 0; wants_totals && c < channels; ++c) {
      totals[c] += {partial[c], partial[channels + c]};
    }
  }

  template <int Lanes>
  LOCKSTEP_IN_LOOP void row_group(Index sample, Index group, T* partial) const {
    const Statistics own = statistics[sample * layout.groups + group];
    const Index start = layout.start_of(sample, group);
    const T* values = x + start;
    const T* grads = grad + start;
    const T* weights = weight + group * layout.width;
    if (partial != nullptr) {
      T* dbias = partial + group * layout.width;
      T* dweight = dbias + layout.channels();
      for_each_lane(layout.width, [=](Index c) LOCKSTEP_IN_LOOP {
        dbias[c] += grads[c];
        dweight[c] += grads[c] * own.normalised(values[c]);
      });
    }
    if (dx == nullptr) return;
    const Sums means = formula.gradient_means(sum_adjacent<T, Lanes>(
        layout.width, {values, grads, dx + start}, [=](auto& sums, Index c) LOCKSTEP_IN_LOOP {
          sums.add(sums.load(grads + c) * sums.load(weights + c),
                   normalised(own, sums.load(values + c)));
        }));
    for_each_lane(layout.width, [=, to = dx + start](Index c) LOCKSTEP_IN_LOOP {
      to[c] = own.input_gradient(values[c], grads[c] * weights[c], means);
    });
  }

  void row_major() const {
    for_each_group<T>(layout, [*this]<int Lanes>(Index sample, Index group) LOCKSTEP_IN_LOOP {
      this->template adjacent_group<Lanes>(sample, group);
    });
  }

  template <int Lanes>
  LOCKSTEP_IN_LOOP void adjacent_group(Index sample, Index group) const {
    const Statistics own = statistics[sample * layout.groups + group];
    const Index positions = layout.positions;
    const auto start_of = [&](Index c) LOCKSTEP_IN_LOOP {
      return layout.start_of(sample, 0) + c * positions;
    };
    const Sums means = merge_channels(group, [&](Index c) LOCKSTEP_IN_LOOP {
      const T* values = x + start_of(c);
      const T* grads = grad + start_of(c);
      const Sums plane = sum_adjacent<T, Lanes>(
          positions, {values, grads}, [=](auto& sums, Index i) LOCKSTEP_IN_LOOP {
            sums.add(sums.load(grads + i), normalised(own, sums.load(values + i)));
          });
      return Total{plane.sum, plane.dot};
    });
    if (dx == nullptr) return;
    for (Index c = group * layout.width; c < (group + 1) * layout.width; ++c) {
      const T* values = x + start_of(c);
      const T* grads = grad + start_of(c);
      T* to = dx + start_of(c);
      for_each_lane(positions, [=, factor = weight[c]](Index i) LOCKSTEP_IN_LOOP {
        to[i] = own.input_gradient(values[i], grads[i] * factor, means);
      });
    }
  }

  void channels_last() const {
    const Index channels = layout.channels();
    const ChannelsLastSample<T> work(layout);
    const Scratch<T> means(2 * channels);
    for (Index sample = 0; sample < layout.samples; ++sample) {
      const Index start = layout.start_of(sample, 0);
      const T* values = x + start;
      const T* grads = grad + start;
      const auto spread = work.spread(statistics + sample * layout.groups);
      const Total* channel = work.sum(
          spread, {values, grads}, [=](auto& sums, const auto& own, Index i) LOCKSTEP_IN_LOOP {
            sums.add(sums.load(grads + i), normalised(own, sums.load(values + i)));
          });
      for (Index group = 0; group < layout.groups; ++group) {
        const Sums merged = merge_channels(group, [&](Index c) { return channel[c]; });
        std::fill_n(&means[group * layout.width], layout.width, merged.sum);
        std::fill_n(&means[channels + group * layout.width], layout.width, merged.dot);
      }
      if (dx == nullptr) continue;
      work.for_each_block(
          0, layout.positions, {dx + start, values, grads},
          [values, grads, spread, to = dx + start, all_weights = weight,
           all_means = means.data()]<class V, int Rows>(Index first, Index c) LOCKSTEP_IN_LOOP {
            auto own = spread.template at<V>(c);
            V weights = V::load(all_weights + c);
            LaneSums<V> own_means{V::load(all_means + c), V::load(all_means + spread.channels + c)};
            unrolled<Rows>([&](int r) LOCKSTEP_IN_LOOP {
              const Index i = first + r * spread.channels;
              input_gradient(own, V::load(values + i), V::load(grads + i) * weights, own_means)
                  .store(to + i);
            });
          });
    }
  }

  /// `sums_of(c)` gives a channel's sums over the positions of one sample. Adds those of a group to
  /// `totals`, and returns the group's gradient means.
  template <class SumsOf>
  LOCKSTEP_IN_LOOP Sums merge_channels(Index group, const SumsOf& sums_of) const {
    Total weighted;
    for (Index c = group * layout.width; c < (group + 1) * layout.width; ++c) {
      const Total sums = sums_of(c);
      totals[c] += sums;
      weighted += sums * weight[c];
    }
    return formula.gradient_means({T(weighted.sum), T(weighted.dot)});
  }
};

inline void sample_norm_backward(const SampleNormGradients& out, const View& grad,
                                 const View& statistics, const SampleNormInputs& in) {
  with_wide(grad.dtype, [&]<class T>() {
    GroupLayout layout = in.norm.layout;
    const ChannelValues<T> weight(in.weight, layout.channels(), 1);
    const math::NormFormula<T> formula(in.norm);
    const Scratch<math::SumAndDot<double>> totals(layout.channels(), {});
    for_each_sample_chunk(in.norm.layout, [&](const SampleChunk& chunk) {
      const View x_rows = chunk.of(*in.x);
      const View grad_rows = chunk.of(grad);
      const View dx_rows = out.dx != nullptr ? chunk.of(*out.dx) : View{};
      const WideInput input(&x_rows);
      const WideInput incoming(&grad_rows);
      const WideOutput output(out.dx != nullptr ? &dx_rows : nullptr);
      layout.samples = chunk.count;
      const SampleNormBackward<T> backward{
          layout,
          formula,
          output.as<T>(),
          totals.data(),
          out.dweight != nullptr || out.dbias != nullptr,
          incoming.as<T>(),
          input.as<T>(),
          statistics.as<math::GroupStatistics<T>>() + chunk.first * layout.groups,
          weight.data()};
      if (layout.positions == 1) return backward.one_position();
      layout.is_channels_last ? backward.channels_last() : backward.row_major();
    });
    for (Index c = 0; c < layout.channels(); ++c) {
      if (out.dweight != nullptr) out.dweight->as<T>()[c] = T(totals[c].dot);
      if (out.dbias != nullptr) out.dbias->as<T>()[c] = T(totals[c].sum);
    }
  });
}

}  // namespace lockstep::detail::cpu
