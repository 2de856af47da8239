#pragma once

#include <cstdint>

namespace lockstep::detail {

/// Folds `value` into `hash`, with the finaliser of SplitMix64. The result is the same in every
/// process, so processes can compare it.
constexpr std::uint64_t hash_combine(std::uint64_t hash, std::uint64_t value) {
  std::uint64_t bits = (hash * 0x100000001b3 ^ value) + 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30U) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27U) * 0x94d049bb133111eb;
  return bits ^ bits >> 31U;
}

}  // namespace lockstep::detail
