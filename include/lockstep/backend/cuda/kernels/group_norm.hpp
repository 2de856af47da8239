#pragma once

#include "lockstep/backend/cuda/kernels/channel_strips.hpp"
#include "lockstep/backend/cuda/kernels/thread_team.hpp"

// The forward pass of group norm, and of any row that is too long for row_norm.hpp. A group may be
// far larger than a block, and blocks cannot wait for each other. So one launch sums each channel
// of each sample, a small one merges the channels of each group, and a third normalises.
namespace lockstep::detail::cuda {

/// Gives each group of each sample a team.
struct GroupTeams {
  GroupLayout layout;
  Divisor groups;
  ThreadTeam team;

  /// `terms` is the most that a team may have to sum.
  GroupTeams(const GroupLayout& given, Index terms)
      : layout(given), groups(layout.groups), team(ceil_div(terms, Tiling::terms_per_thread)) {}

  LOCKSTEP_HOST_DEVICE Index count() const { return layout.samples * layout.groups; }
};

/// Sums the values and their squares over each channel of each sample. To avoid cancellation, it
/// first subtracts an estimate of the group's mean, which is the `origin` from
/// `NormFormula::guess`.
template <class T>
struct GroupNormSumsBody {
  static constexpr int lanes = lanes_of<T>;
  static constexpr bool is_register_bound = lanes > 4;
  using W = Wide<T>;

  Tiling tiling;
  ChannelStrips<T> strips;
  math::NormFormula<W> formula;
  math::SumAndDot<W>* channel_sums;
  const T* x;

  __device__ void operator()() const {
    const auto strip = strips.strip(tiling);
    W origins[lanes];  // `guess` gives a `prescale` of 1, so only the origins are needed.
    strips.per_group(origins, strip, [&](Index group) {
      return formula.guess(x + strips.layout.start_of(strip.sample, group)).origin;
    });
    math::SumAndDot<W> sums[lanes];
    for_each_row<Tiling::terms_per_thread>(
        tiling, [&](Index term) { return strips.read(x, strip, term); },
        [&](const Fetched<T>& values, Index term) {
          const int count = strips.count(strip, term);
          LOCKSTEP_UNROLL
          for (int lane = 0; lane < lanes; ++lane) {
            const W moved = values[lane] - origins[lane];
            if (lane < count) sums[lane].add(moved, moved);
          }
        });
    strips.write_sums(channel_sums, tiling, strip, sums);
  }
};

/// Merges each group's channels into its statistics. If the guess was poor, the team sums the group
/// again by itself, which is slow but rare.
template <class T>
struct GroupNormStatisticsBody {
  using W = Wide<T>;

  GroupTeams teams;
  math::NormFormula<W> formula;
  math::GroupStatistics<W>* statistics;
  const math::SumAndDot<W>* channel_sums;
  const T* x;

  __device__ void operator()() const {
    const GroupLayout& layout = teams.layout;
    const ThreadTeam& team = teams.team;
    const bool has_group = team.index_in_grid() < teams.count();
    const Index number = has_group ? team.index_in_grid() : 0;
    Index sample = number;
    const Index group = teams.groups.divmod(sample);
    const T* values = x + layout.start_of(sample, group);

    math::GroupStatistics<W> own = formula.guess(values);
    math::SumAndDot<W> sums;
    for (Index c = team.rank(); c < layout.width; c += team.size()) {
      sums += channel_sums[number * layout.width + c];
    }
    // Teams that synchronize with each other must leave this loop together. So a team whose
    // statistics are already accurate keeps its sums, while the others sum their groups again.
    LOCKSTEP_NO_UNROLL
    for (int pass = 0;; ++pass) {
      const bool is_settled = formula.settle(own, team.sum(sums), pass);
      if (team.all_agree(is_settled)) break;
      if (is_settled) continue;
      sums = {};
      LOCKSTEP_NO_UNROLL
      for (Index i = team.rank(); i < layout.group_size(); i += team.size()) {
        const W moved = own.moved(values[layout.offset_in_group(i)]);
        sums.add(moved, moved);
      }
    }
    if (has_group && team.rank() == 0) statistics[number] = own;
  }
};

template <class T>
struct GroupNormBody {
  static constexpr int lanes = lanes_of<T>;
  static constexpr bool is_register_bound = true;
  using W = Wide<T>;

  Tiling tiling;
  ChannelStrips<T> strips;
  T* y;
  const T* x;
  const math::GroupStatistics<W>* statistics;
  const T* weight;
  const T* bias;

  __device__ void operator()() const {
    const auto strip = strips.strip(tiling);
    math::GroupStatistics<W> own[lanes];
    strips.load_groups(own, strip, statistics);
    const Pack<W, lanes> weights = strips.load_channels(strip, weight, 1);
    const Pack<W, lanes> biases = strips.load_channels(strip, bias, 0);
    for_each_row<Tiling::terms_per_thread>(
        tiling, [&](Index term) { return strips.read(x, strip, term); },
        [&](const Fetched<T>& values, Index term) {
          Pack<W, lanes> out;
          LOCKSTEP_UNROLL
          for (int lane = 0; lane < lanes; ++lane) {
            out[lane] = own[lane].normalised(values[lane]) * weights[lane] + biases[lane];
          }
          strips.write(y, strip, term, out);
        });
  }
};

/// There must be at least one sample.
template <class T>
void group_norm(const Launcher& launcher, T* y, math::GroupStatistics<Wide<T>>* statistics,
                const SampleNormInputs& in) {
  using W = Wide<T>;
  using Sums = math::SumAndDot<W>;
  const GroupLayout& layout = in.norm.layout;
  const T* x = in.x->as<T>();
  const math::NormFormula<W> formula(in.norm);
  const ChannelStrips<T> strips(layout, {x, y});
  const Tiling tiling = strips.tile(launcher);
  const GroupTeams teams(layout, layout.group_size());
  const Scratch sums = launcher.scratch<Sums>(layout.samples * layout.channels());

  launch_tiles(launcher, GroupNormSumsBody<T>{tiling, strips, formula, sums.as<Sums>(), x},
               lanes_of<T> * sizeof(Sums));
  launcher.launch(teams.team.blocks_for(teams.count()), 1, ThreadTeam::shared_bytes<W>,
                  GroupNormStatisticsBody<T>{teams, formula, statistics, sums.as<Sums>(), x});
  launcher.launch(tiling.tiles, tiling.splits, 0,
                  GroupNormBody<T>{tiling, strips, y, x, statistics, data_or_null<T>(in.weight),
                                   data_or_null<T>(in.bias)});
}

}  // namespace lockstep::detail::cuda
