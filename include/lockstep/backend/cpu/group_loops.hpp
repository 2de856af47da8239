#pragma once

#include <algorithm>
#include <type_traits>

#include "lockstep/backend/cpu/channels.hpp"
#include "lockstep/backend/cpu/scratch.hpp"
#include "lockstep/backend/cpu/vector.hpp"
#include "lockstep/backend/cpu/widened.hpp"
#include "lockstep/backend/math/group_statistics.hpp"

// The loops that both passes of layer norm, RMS norm and group norm use.
namespace lockstep::detail::cpu {

/// A `math::GroupStatistics` in each lane. That type cannot hold vectors, because nvcc allows none
/// in code that a GPU shares. For the same reason its methods are repeated for vectors below, where
/// `own` is of either type.
template <class V>
struct LaneStatistics {
  V prescale;
  V origin;
  V scale;
  V offset;
};

template <class Statistics, class V>
LOCKSTEP_IN_LOOP inline V moved(const Statistics& own, const V& x) {
  return x * own.prescale - own.origin;
}
template <class Statistics, class V>
LOCKSTEP_IN_LOOP inline V normalised(const Statistics& own, const V& x) {
  return moved(own, x) * own.scale + own.offset;
}
template <class Statistics, class V, class Means>
LOCKSTEP_IN_LOOP inline V input_gradient(const Statistics& own, const V& x, const V& grad,
                                         const Means& means) {
  return (grad - means.sum - normalised(own, x) * means.dot) * (own.scale * own.prescale);
}

/// Does as `with_lanes`, but only for the instruction sets that `vectorized` uses, and for the same
/// reasons.
template <class T, class Body>
void with_norm_lanes(const Body& body) {
  with_lanes<T, std::is_same_v<T, float> ? 32 : 16>(body);
}

/// Calls `visit.template operator()<Lanes>(sample, group)` for each group, with vectors of `Lanes`
/// elements.
template <class T, class Visit>
void for_each_group(const GroupLayout& layout, const Visit& visit) {
  with_norm_lanes<T>([=]<int Lanes>() LOCKSTEP_IN_LOOP {
    for (Index sample = 0; sample < layout.samples; ++sample) {
      for (Index group = 0; group < layout.groups; ++group) {
        visit.template operator()<Lanes>(sample, group);
      }
    }
  });
}

/// A `math::SumAndDot` in each lane.
template <class V>
struct LaneSums {
  using T = std::remove_cvref_t<decltype(V{}.lanes[0])>;

  V sum{};
  V dot{};

  LOCKSTEP_IN_LOOP static V load(const T* from) { return V::load(from); }
  LOCKSTEP_IN_LOOP void add(const V& values, const V& others) {
    sum.lanes += values.lanes;
    dot.lanes += values.lanes * others.lanes;
  }
  LOCKSTEP_IN_LOOP void merge(const LaneSums& more) {
    sum.lanes += more.sum.lanes;
    dot.lanes += more.dot.lanes;
  }
  LOCKSTEP_IN_LOOP math::SumAndDot<double> total() const {
    math::SumAndDot<T> halves[2];
    unrolled<sizeof(V) / sizeof(T)>(
        [&](int lane) LOCKSTEP_IN_LOOP { halves[lane % 2] += {sum.lanes[lane], dot.lanes[lane]}; });
    return {halves[0].sum + halves[1].sum, halves[0].dot + halves[1].dot};
  }
};

/// Sums over `count` adjacent elements. `add(sums, i)` adds the vector that starts at element i to
/// some `LaneSums`. Each lane sums a few terms in T, and those partial sums are added in double.
template <class T, int Lanes, class Add>
LOCKSTEP_IN_LOOP inline math::SumAndDot<T> sum_adjacent(Index count,
                                                        const Prefetched<T>& prefetched,
                                                        const Add& add) {
  constexpr int chains = 4;  // Independent sums hide the latency of an addition.
  constexpr Index step = chains * Lanes;
  math::SumAndDot<double> total;
  Index i = 0;
  while (i + Lanes <= count) {
    LaneSums<Vector<T, Lanes>> sums[chains];
    const Index end = std::min(count, i + summed_rows * step);
    for (; i + step <= end; i += step) {
      for (const T* array : prefetched) {
        if (array != nullptr) prefetch_ahead(array + i, step);
      }
      unrolled<chains>([&](int chain) LOCKSTEP_IN_LOOP { add(sums[chain], i + chain * Lanes); });
    }
    for (; i + Lanes <= end; i += Lanes) add(sums[0], i);
    unrolled<chains - 1>([&](int chain) LOCKSTEP_IN_LOOP { sums[0].merge(sums[chain + 1]); });
    total += sums[0].total();
  }
  LaneSums<Vector<T, 1>> rest;
  for (; i < count; ++i) add(rest, i);
  total += rest.total();
  return {T(total.sum), T(total.dot)};
}

/// A weight or a bias in the wide type T. An absent one is `otherwise` in every channel.
template <class T>
class ChannelValues {
 public:
  ChannelValues(const View* given, Index channels, T otherwise)
      : given_(given), filled_(given != nullptr ? 0 : channels, otherwise) {}

  const T* data() const { return filled_.data() != nullptr ? filled_.data() : given_.as<T>(); }

 private:
  WideInput given_;
  Scratch<T> filled_;
};

/// Holds what the loops over one channels-last sample need for each channel, in arrays that they
/// can read as vectors.
template <class T>
class ChannelsLastSample {
 public:
  /// Gives each channel the statistics of its group.
  struct Statistics {
    const T* data;
    Index channels;

    /// Returns those of the vector of channels that starts at `c`.
    template <class V>
    LOCKSTEP_IN_LOOP LaneStatistics<V> at(Index c) const {
      return {V::load(data + c), V::load(data + channels + c), V::load(data + 2 * channels + c),
              V::load(data + 3 * channels + c)};
    }
  };

  explicit ChannelsLastSample(const GroupLayout& layout)
      : layout_(layout),
        statistics_(SampleNorm::statistics_per_group * layout.channels()),
        partial_(2 * layout.channels()),
        sums_(layout.channels()) {}

  /// The result is valid until the next call.
  Statistics spread(const math::GroupStatistics<T>* groups) const {
    const Index channels = layout_.channels();
    for (Index group = 0; group < layout_.groups; ++group) {
      const math::GroupStatistics<T>& own = groups[group];
      T* field = statistics_.data() + group * layout_.width;
      const T values[] = {own.prescale, own.origin, own.scale, own.offset};
      for (const T value : values) {
        std::fill_n(field, layout_.width, value);
        field += channels;
      }
    }
    return {statistics_.data(), channels};
  }

  /// Calls `step.template operator()<V, Rows>(first, c)` for each vector of channels from `c` on,
  /// at `Rows` positions at a time, which share the loads of those channels' values. `first` is the
  /// vector's offset at the first of the positions.
  template <class Step>
  void for_each_block(Index begin, Index end, const Prefetched<T>& prefetched,
                      const Step& step) const {
    with_norm_lanes<T>([=, channels = layout_.channels()]<int Lanes>() LOCKSTEP_IN_LOOP {
      Index row = begin;
      const auto take = [&]<int Rows>() LOCKSTEP_IN_LOOP {
        for (; row + Rows <= end; row += Rows) {
          for_each_vector<T, Lanes>(channels, [&]<class V>(Index c) LOCKSTEP_IN_LOOP {
            // A burst of prefetches would stall, so each step makes its share of them.
            unrolled<3>([&](int k) LOCKSTEP_IN_LOOP {
              if (prefetched[k] == nullptr) return;
              prefetch_ahead(prefetched[k] + row * channels + Rows * c, Rows * Lanes);
            });
            step.template operator()<V, Rows>(row * channels + c, c);
          });
        }
      };
      take.template operator()<rows_together>();
      take.template operator()<1>();
    });
  }

  /// Returns each channel's sums over all positions. `add(sums, statistics, i)` adds the vector at
  /// offset i, whose channels have these statistics, to some `LaneSums`.
  template <class Add>
  const math::SumAndDot<double>* sum(Statistics statistics, const Prefetched<T>& prefetched,
                                     const Add& add) const {
    const Index channels = layout_.channels();
    T* partial = partial_.data();
    std::fill_n(sums_.data(), channels, math::SumAndDot<double>{});
    for (Index done = 0; done < layout_.positions; done += summed_rows) {
      std::fill_n(partial, 2 * channels, T(0));
      for_each_block(
          done, std::min(done + summed_rows, layout_.positions), prefetched,
          [=]<class V, int Rows>(Index first, Index c) LOCKSTEP_IN_LOOP {
            auto own = statistics.template at<V>(c);
            LaneSums<V> sums{V::load(partial + c), V::load(partial + channels + c)};
            unrolled<Rows>([&](int r) LOCKSTEP_IN_LOOP { add(sums, own, first + r * channels); });
            sums.sum.store(partial + c);
            sums.dot.store(partial + channels + c);
          });
      for (Index c = 0; c < channels; ++c) sums_[c] += {partial[c], partial[channels + c]};
    }
    return sums_.data();
  }

 private:
  GroupLayout layout_;
  Scratch<T> statistics_;
  Scratch<T> partial_;
  Scratch<math::SumAndDot<double>> sums_;
};

/// A few consecutive samples. Kernels take a batch in such chunks, so that the copy in float of a
/// bfloat16 chunk stays in the cache, and a sum down a chunk's rows is accurate in float.
struct SampleChunk {
  Index first;
  Index count;

  View of(View view) const {
    narrow_view(view, 0, first, count);
    return view;
  }
};

template <class Visit>
void for_each_sample_chunk(const GroupLayout& layout, const Visit& visit) {
  constexpr Index elements = 16384;
  const Index step = std::min(divide_up(elements, layout.sample_size()), summed_rows);
  for (Index first = 0; first < layout.samples; first += step) {
    visit(SampleChunk{first, std::min(step, layout.samples - first)});
  }
}

}  // namespace lockstep::detail::cpu
