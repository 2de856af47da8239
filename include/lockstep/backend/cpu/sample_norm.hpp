#pragma once

#include "lockstep/backend/cpu/group_loops.hpp"

// The forward pass of layer norm, RMS norm and group norm. It finishes a group, or a channels-last
// sample, before it starts the next, so only the first loop over it waits for memory.
namespace lockstep::detail::cpu {

/// The forward pass over one chunk, whose samples `layout` counts.
template <class T>
struct SampleNormForward {
  using Statistics = math::GroupStatistics<T>;

  GroupLayout layout;
  math::NormFormula<T> formula;
  T* y;
  Statistics* statistics;
  const T* x;
  const T* weight;
  const T* bias;

  void row_major() const {
    for_each_group<T>(layout, [*this]<int Lanes>(Index sample, Index group) LOCKSTEP_IN_LOOP {
      this->template adjacent_group<Lanes>(sample, group);
    });
  }

  template <int Lanes>
  LOCKSTEP_IN_LOOP void adjacent_group(Index sample, Index group) const {
    const T* from = x + layout.start_of(sample, group);
    T* to = y + layout.start_of(sample, group);
    Statistics own = formula.guess(from);
    const auto add = [&](auto& sums, Index i) LOCKSTEP_IN_LOOP {
      auto values = moved(own, sums.load(from + i));
      sums.add(values, values);
    };
    for (int pass = 0;; ++pass) {
      const auto sums = sum_adjacent<T, Lanes>(layout.group_size(), {from, to}, add);
      if (formula.settle(own, sums, pass)) break;
    }
    statistics[sample * layout.groups + group] = own;

    const T* weights = weight + group * layout.width;
    const T* biases = bias + group * layout.width;
    if (layout.positions == 1) {
      return for_each_lane(layout.width, [=](Index c) LOCKSTEP_IN_LOOP {
        to[c] = own.normalised(from[c]) * weights[c] + biases[c];
      });
    }
    for (Index c = 0; c < layout.width; ++c, from += layout.positions, to += layout.positions) {
      for_each_lane(layout.positions,
                    [=, factor = weights[c], shift = biases[c]](Index i)
                        LOCKSTEP_IN_LOOP { to[i] = own.normalised(from[i]) * factor + shift; });
    }
  }

  void channels_last() const {
    const ChannelsLastSample<T> work(layout);
    for (Index sample = 0; sample < layout.samples; ++sample) {
      const T* from = x + layout.start_of(sample, 0);
      T* to = y + layout.start_of(sample, 0);
      Statistics* groups = statistics + sample * layout.groups;
      for (Index group = 0; group < layout.groups; ++group) {
        groups[group] = formula.guess(x + layout.start_of(sample, group));
      }
      int pass = 0;
      while (!settle_all(groups, from, work, pass)) ++pass;
      const auto write = [*this, from, to, spread = work.spread(groups)]<class V, int Rows>(
                             Index first, Index c) LOCKSTEP_IN_LOOP {
        auto own = spread.template at<V>(c);
        V weights = V::load(weight + c);
        V biases = V::load(bias + c);
        unrolled<Rows>([&](int r) LOCKSTEP_IN_LOOP {
          const Index i = first + r * spread.channels;
          (normalised(own, V::load(from + i)) * weights + biases).store(to + i);
        });
      };
      work.for_each_block(0, layout.positions, {to, from}, write);
    }
  }

  /// Makes one pass over a channels-last sample. A group that an earlier pass settled gets the same
  /// sums again, and so the same statistics.
  bool settle_all(Statistics* groups, const T* from, const ChannelsLastSample<T>& work,
                  int pass) const {
    const math::SumAndDot<double>* channel = work.sum(
        work.spread(groups), {from}, [from](auto& sums, const auto& own, Index i) LOCKSTEP_IN_LOOP {
          auto values = moved(own, sums.load(from + i));
          sums.add(values, values);
        });
    bool are_settled = true;
    for (Index group = 0; group < layout.groups; ++group) {
      math::SumAndDot<double> sums;
      for (Index c = 0; c < layout.width; ++c) sums += *channel++;
      if (!formula.settle(groups[group], {T(sums.sum), T(sums.dot)}, pass)) are_settled = false;
    }
    return are_settled;
  }
};

inline void sample_norm(const View& y, const View& statistics, const SampleNormInputs& in) {
  with_wide(y.dtype, [&]<class T>() {
    GroupLayout layout = in.norm.layout;
    const ChannelValues<T> weight(in.weight, layout.channels(), 1);
    const ChannelValues<T> bias(in.bias, layout.channels(), 0);
    const math::NormFormula<T> formula(in.norm);
    for_each_sample_chunk(in.norm.layout, [&](const SampleChunk& chunk) {
      const View x_rows = chunk.of(*in.x);
      const View y_rows = chunk.of(y);
      const WideInput input(&x_rows);
      const WideOutput output(&y_rows);
      layout.samples = chunk.count;
      const SampleNormForward<T> forward{
          layout,         formula,
          output.as<T>(), statistics.as<math::GroupStatistics<T>>() + chunk.first * layout.groups,
          input.as<T>(),  weight.data(),
          bias.data()};
      layout.is_channels_last ? forward.channels_last() : forward.row_major();
    });
  });
}

}  // namespace lockstep::detail::cpu
