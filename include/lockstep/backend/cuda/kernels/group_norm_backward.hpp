#pragma once

#include "lockstep/backend/cuda/kernels/group_norm.hpp"

// The backward pass of group norm, with the same three steps as forward.
namespace lockstep::detail::cuda {

/// The inputs that the first and the last step read.
template <class T>
struct GroupNormGradients {
  struct Term {
    Fetched<T> grad;
    Fetched<T> x;
  };

  ChannelStrips<T> strips;
  const T* grad;
  const T* x;
  const math::GroupStatistics<Wide<T>>* statistics;

  /// Calls `use(its packs, term)` for each of this thread's terms, with four loads in flight.
  template <class Use>
  __device__ void for_each_term(const Tiling& tiling, const typename ChannelStrips<T>::Strip& strip,
                                const Use& use) const {
    const auto read = [&](Index term) {
      return Term{strips.read(grad, strip, term), strips.read(x, strip, term)};
    };
    for_each_row<2>(tiling, read, use);
  }
};

/// Sums the gradient, and its products with the normalised input, over each channel of each sample.
template <class T>
struct GroupNormGradientSumsBody {
  static constexpr int lanes = lanes_of<T>;
  static constexpr bool is_register_bound = true;
  using W = Wide<T>;

  Tiling tiling;
  GroupNormGradients<T> in;
  math::SumAndDot<W>* channel_sums;

  __device__ void operator()() const {
    const auto strip = in.strips.strip(tiling);
    math::GroupStatistics<W> own[lanes];
    in.strips.load_groups(own, strip, in.statistics);
    math::SumAndDot<W> sums[lanes];
    in.for_each_term(tiling, strip,
                     [&](const typename GroupNormGradients<T>::Term& packs, Index term) {
                       const int count = in.strips.count(strip, term);
                       LOCKSTEP_UNROLL
                       for (int lane = 0; lane < lanes; ++lane) {
                         if (lane < count)
                           sums[lane].add(packs.grad[lane], own[lane].normalised(packs.x[lane]));
                       }
                     });
    in.strips.write_sums(channel_sums, tiling, strip, sums);
  }
};

/// Weighs and merges each group's channels into its gradient means.
template <class T>
struct GroupNormGradientMeansBody {
  using W = Wide<T>;

  GroupTeams teams;
  math::NormFormula<W> formula;
  math::SumAndDot<W>* means;
  const math::SumAndDot<W>* channel_sums;
  const T* weight;

  __device__ void operator()() const {
    const Index width = teams.layout.width;
    const ThreadTeam& team = teams.team;
    const Index number = team.index_in_grid();
    const bool has_group = number < teams.count();
    Index sample = number;
    const Index group = teams.groups.divmod(sample);
    math::SumAndDot<W> sums;
    for (Index c = team.rank(); has_group && c < width; c += team.size()) {
      const W factor = weight != nullptr ? W(weight[group * width + c]) : W(1);
      sums += channel_sums[number * width + c] * factor;
    }
    sums = team.sum(sums);
    if (has_group && team.rank() == 0) means[number] = formula.gradient_means(sums);
  }
};

template <class T>
struct GroupNormBackwardBody {
  static constexpr int lanes = lanes_of<T>;
  static constexpr bool is_register_bound = true;
  using W = Wide<T>;

  Tiling tiling;
  GroupNormGradients<T> in;
  T* dx;  ///< May be `in.grad`.
  const math::SumAndDot<W>* means;
  const T* weight;

  __device__ void operator()() const {
    const auto strip = in.strips.strip(tiling);
    math::GroupStatistics<W> own[lanes];
    math::SumAndDot<W> own_means[lanes];
    in.strips.load_groups(own, strip, in.statistics);
    in.strips.load_groups(own_means, strip, means);
    const Pack<W, lanes> weights = in.strips.load_channels(strip, weight, 1);
    in.for_each_term(tiling, strip,
                     [&](const typename GroupNormGradients<T>::Term& packs, Index term) {
                       Pack<W, lanes> out;
                       LOCKSTEP_UNROLL
                       for (int lane = 0; lane < lanes; ++lane) {
                         out[lane] = own[lane].input_gradient(
                             packs.x[lane], packs.grad[lane] * weights[lane], own_means[lane]);
                       }
                       in.strips.write(dx, strip, term, out);
                     });
  }
};

/// Writes `dx` unless it is null. Also writes `channel_sums`, which is [samples, channels], and
/// holds each sample's part of the gradients of the bias and the weight. There must be at least one
/// sample.
template <class T>
void group_norm_backward(const Launcher& launcher, T* dx, math::SumAndDot<Wide<T>>* channel_sums,
                         const T* grad, const math::GroupStatistics<Wide<T>>* statistics,
                         const SampleNormInputs& in) {
  using W = Wide<T>;
  using Sums = math::SumAndDot<W>;
  const GroupLayout& layout = in.norm.layout;
  const T* x = in.x->as<T>();
  const T* weight = data_or_null<T>(in.weight);
  const GroupNormGradients<T> inputs{ChannelStrips<T>(layout, {grad, x, dx}), grad, x, statistics};
  const Tiling tiling = inputs.strips.tile(launcher);
  launch_tiles(launcher, GroupNormGradientSumsBody<T>{tiling, inputs, channel_sums},
               lanes_of<T> * sizeof(Sums));
  if (dx == nullptr) return;

  const GroupTeams teams(layout, layout.width);
  const Scratch means = launcher.scratch<Sums>(teams.count());
  launcher.launch(teams.team.blocks_for(teams.count()), 1, ThreadTeam::shared_bytes<W>,
                  GroupNormGradientMeansBody<T>{teams, math::NormFormula<W>(in.norm),
                                                means.as<Sums>(), channel_sums, weight});
  launcher.launch(tiling.tiles, tiling.splits, 0,
                  GroupNormBackwardBody<T>{tiling, inputs, dx, means.as<Sums>(), weight});
}

}  // namespace lockstep::detail::cuda
