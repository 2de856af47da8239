#pragma once

#include <initializer_list>

#include "lockstep/backend/cuda/kernels/channels.hpp"
#include "lockstep/backend/cuda/kernels/runs.hpp"
#include "lockstep/backend/math/group_statistics.hpp"

namespace lockstep::detail::cuda {

/// Reads and writes the arrays of a group norm in either layout. Each lane of a thread stays in one
/// channel of one sample, so it keeps that channel's values in registers, and neighbouring threads
/// always read neighbouring packs.
///
/// - In channels-last memory, an item of the `Tiling` is a pack of one sample's channels, and a
///   term is a position.
/// - In row-major memory, an item is one channel of one sample, and a term is a pack of positions.
template <class T>
struct ChannelStrips {
  static constexpr int lanes = lanes_of<T>;
  using W = Wide<T>;
  using Sums = math::SumAndDot<W>;

  GroupLayout layout;
  bool packs_channels;
  Divisor items_per_sample;
  Divisor width;
  Access access;

  ChannelStrips(const GroupLayout& given, std::initializer_list<const void*> arrays)
      : layout(given),
        packs_channels(layout.is_channels_last || layout.positions == 1),
        items_per_sample(packs_channels ? ceil_div(layout.channels(), lanes) : layout.channels()),
        width(layout.width),
        access(row_access<T>(packs_channels ? layout.channels() : layout.positions, arrays)) {}

  /// There must be at least one sample.
  Tiling tile(const Launcher& launcher) const {
    const Index items = layout.samples * items_per_sample.value;
    if (packs_channels) return {launcher, items, layout.positions, Adjacent::items};
    return {launcher, items, ceil_div(layout.positions, lanes), Adjacent::terms};
  }

  /// One thread's item.
  struct Strip {
    Index sample;
    Index first_channel;
    int channels;  ///< How many different ones its lanes have.
    Index start;   ///< The offset of its first term.
    Index step;    ///< The distance between its terms.

    /// A lane past the last channel repeats that one, so that it has values to load.
    __device__ Index channel(int lane) const {
      return first_channel + (lane < channels ? lane : channels - 1);
    }
  };

  /// A thread without an item gets the first, but has no terms.
  __device__ Strip strip(const Tiling& tiling) const {
    const Index item = tiling.has_item() ? tiling.item() : 0;
    Index sample = item;
    const Index place = items_per_sample.divmod(sample);
    if (!packs_channels) return {sample, place, 1, item * layout.positions, lanes};
    const Index first = place * lanes;
    return {sample, first, lanes_before(layout.channels(), first, lanes),
            layout.start_of(sample, 0) + first, layout.channels()};
  }

  /// Returns the number of lanes that a term uses.
  __device__ int count(const Strip& strip, Index term) const {
    return packs_channels ? strip.channels : lanes_before(layout.positions, term * lanes, lanes);
  }
  __device__ Fetched<T> read(const T* array, const Strip& strip, Index term) const {
    return fetch(array + strip.start + term * strip.step, count(strip, term),
                 {1, access.is_packed});
  }
  __device__ void write(T* array, const Strip& strip, Index term,
                        const Pack<W, lanes>& values) const {
    store(array + strip.start + term * strip.step, count(strip, term), {1, access.is_packed},
          converted<T>(values));
  }

  /// Sets each lane's value to `value_of(group)`, with the group's number in its sample.
  /// Neighbouring lanes mostly share a group, and then share the call.
  template <class V, class ValueOf>
  __device__ void per_group(V (&values)[lanes], const Strip& strip, const ValueOf& value_of) const {
    Index group = strip.first_channel;
    Index place = width.divmod(group);
    values[0] = value_of(group);
    LOCKSTEP_UNROLL
    for (int lane = 1; lane < lanes; ++lane) {
      values[lane] = values[lane - 1];
      if (lane >= strip.channels || ++place < width.value) continue;
      place = 0;
      values[lane] = value_of(++group);
    }
  }

  /// Loads each lane's entry of an array [samples, groups].
  template <class V>
  __device__ void load_groups(V (&values)[lanes], const Strip& strip, const V* all) const {
    per_group(values, strip,
              [&](Index group) { return all[strip.sample * layout.groups + group]; });
  }

  /// Loads each lane's weight or bias. An absent one is `otherwise`.
  __device__ static Pack<W, lanes> load_channels(const Strip& strip, const T* all, W otherwise) {
    Pack<W, lanes> values;
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      values[lane] = all != nullptr ? W(all[strip.channel(lane)]) : otherwise;
    }
    return values;
  }

  /// Adds up the sums of each channel over its lanes and threads, and writes them to `out`, which
  /// is [samples, channels]. Every thread of a block must call it.
  __device__ void write_sums(Sums* out, const Tiling& tiling, const Strip& strip,
                             Sums (&sums)[lanes]) const {
    LOCKSTEP_UNROLL
    for (int lane = 1; lane < lanes; ++lane) {
      if (!packs_channels) sums[0] += sums[lane];
    }
    const auto add = [](Sums a, const Sums& b) { return a += b; };
    if (!tiling.reduce_item(sums, packs_channels ? lanes : 1, Sums{}, add)) return;
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      if (lane >= strip.channels) break;
      out[strip.sample * layout.channels() + strip.first_channel + lane] = sums[lane];
    }
  }
};

}  // namespace lockstep::detail::cuda
