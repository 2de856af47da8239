#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "lockstep/backend/cpu/simd.hpp"
#include "lockstep/backend/math/random.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail::cpu {

/// The results of `philox` for consecutive positions. Each of the four words has an array of its
/// own, and the rounds are the outer loop, which is the form that compilers vectorise well.
struct PhiloxBlock {
  using Word = std::uint32_t;
  static constexpr Index size = 256;

  Word words[4][size];

  void fill(const Draw& draw, Index position, Index count) {
    const std::uint64_t key = draw.seed;
    const std::uint64_t counter = (draw.stream << 48U) | draw.count;
    auto* const c = words;
    vectorized_widest<float>([=]() LOCKSTEP_IN_LOOP {
      const Index lanes = round_up(count, 16);
      for_each_lane(lanes, [&](Index i) {
        c[0][i] = static_cast<Word>(position + i);
        c[1][i] = static_cast<Word>(static_cast<std::uint64_t>(position + i) >> 32U);
        c[2][i] = static_cast<Word>(counter);
        c[3][i] = static_cast<Word>(counter >> 32U);
      });
      auto k0 = static_cast<Word>(key);
      auto k1 = static_cast<Word>(key >> 32U);
      for (int round = 0; round < 10; ++round) {
        for_each_lane(lanes,
                      [&](Index i) { philox_round(c[0][i], c[1][i], c[2][i], c[3][i], k0, k1); });
        advance_philox_key(k0, k1);
      }
    });
  }

  LOCKSTEP_IN_LOOP RandomBits operator[](Index i) const {
    return {(std::uint64_t{words[1][i]} << 32U) | words[0][i],
            (std::uint64_t{words[3][i]} << 32U) | words[2][i]};
  }
};

/// Turns a block's bits into values. With a constant distribution, the loop vectorises.
template <Distribution Kind, class T>
void values_of_block(T* values, const PhiloxBlock* block, Index count, const Draw& draw) {
  const auto convert = [=, shift = draw.shift, scale = draw.scale]() LOCKSTEP_IN_LOOP {
    const Draw known{Kind, shift, scale};
    for_each_lane(count, [&](Index i) { values[i] = math::random_value<T>(known, (*block)[i]); });
  };
  if constexpr (Kind != Distribution::normal && std::is_same_v<T, Wide<T>>) {
    // A fused multiply-add would change the last bit of a double that has a shift.
    if (std::is_same_v<T, float> || draw.shift == 0) return vectorized_widest<float>(convert);
  }
  convert();
}

inline void random(const View& out, const Draw& draw) {
  const Index count = out.numel();
  const Index run = draw.run_length == draw.whole_run_length ? count : draw.run_length;
  with_floating(out.dtype, [&]<class T>() {
    const auto convert =
        draw.distribution == Distribution::uniform  ? values_of_block<Distribution::uniform, T>
        : draw.distribution == Distribution::normal ? values_of_block<Distribution::normal, T>
                                                    : values_of_block<Distribution::bernoulli, T>;
    PhiloxBlock block;
    for (Index first = 0; first < count;) {
      const Index length = std::min({PhiloxBlock::size, run - first % run, count - first});
      block.fill(draw, math::whole_position(draw, first), length);
      convert(out.as<T>() + first, &block, length, draw);
      first += length;
    }
  });
}

}  // namespace lockstep::detail::cpu
