#pragma once

#include <cstdint>

#include "lockstep/core/config.hpp"

namespace lockstep::detail {

struct RandomBits {
  std::uint64_t low;
  std::uint64_t high;
};

/// Mixes the four words of a counter with the two of a key.
LOCKSTEP_HOST_DEVICE inline void philox_round(std::uint32_t& c0, std::uint32_t& c1,
                                              std::uint32_t& c2, std::uint32_t& c3,
                                              std::uint32_t k0, std::uint32_t k1) {
  const std::uint64_t first = std::uint64_t{0xD2511F53U} * c0;
  const std::uint64_t second = std::uint64_t{0xCD9E8D57U} * c2;
  c0 = static_cast<std::uint32_t>(second >> 32U) ^ c1 ^ k0;
  c1 = static_cast<std::uint32_t>(second);
  c2 = static_cast<std::uint32_t>(first >> 32U) ^ c3 ^ k1;
  c3 = static_cast<std::uint32_t>(first);
}

LOCKSTEP_HOST_DEVICE inline void advance_philox_key(std::uint32_t& k0, std::uint32_t& k1) {
  k0 += 0x9E3779B9U;
  k1 += 0xBB67AE85U;
}

/// Returns 128 random bits for a key and a 128-bit counter, by Philox4x32-10 (Salmon et al., 2011).
/// The generator has no state, so any device can compute any part of a random sequence.
LOCKSTEP_HOST_DEVICE inline RandomBits philox(std::uint64_t key, std::uint64_t counter_low,
                                              std::uint64_t counter_high) {
  using Word = std::uint32_t;
  Word k0 = static_cast<Word>(key);
  Word k1 = static_cast<Word>(key >> 32U);
  Word c0 = static_cast<Word>(counter_low);
  Word c1 = static_cast<Word>(counter_low >> 32U);
  Word c2 = static_cast<Word>(counter_high);
  Word c3 = static_cast<Word>(counter_high >> 32U);
#if defined(__GNUC__) && !defined(__CUDACC__)
#pragma GCC unroll 10  // Unrolling lets a loop over counters vectorise.
#endif
  for (int round = 0; round < 10; ++round) {
    philox_round(c0, c1, c2, c3, k0, k1);
    advance_philox_key(k0, k1);
  }
  return {(std::uint64_t{c1} << 32U) | c0, (std::uint64_t{c3} << 32U) | c2};
}

}  // namespace lockstep::detail
