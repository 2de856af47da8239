#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

// Numbers in simulated memory, for the stand-ins of cuDNN, cuBLASLt and NCCL. They compute in
// double, and share no code with the library.
namespace lockstep::sim {

enum class Real : std::uint8_t { bfloat16 = 2, float32 = 4, float64 = 8 };

inline std::size_t size_of(Real type) { return static_cast<std::size_t>(type); }

/// To the nearest float whose last `dropped` bits are zero, ties to even.
inline float shortened(float value, unsigned dropped) {
  if (value != value) return std::bit_cast<float>(0x7fc00000U);
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t half = (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1U);
  return std::bit_cast<float>((bits + half) >> dropped << dropped);
}

inline double as_tf32(double value) { return shortened(static_cast<float>(value), 13); }

inline double rounded_to(Real type, double value) {
  if (type == Real::float64) return value;
  const auto single = static_cast<float>(value);
  return type == Real::float32 ? single : shortened(single, 16);
}

inline double load(Real type, const void* data, std::int64_t index) {
  if (type == Real::float64) return static_cast<const double*>(data)[index];
  if (type == Real::float32) return static_cast<const float*>(data)[index];
  const std::uint32_t upper = static_cast<const std::uint16_t*>(data)[index];
  return std::bit_cast<float>(upper << 16U);
}

inline void store(Real type, void* data, std::int64_t index, double value) {
  const auto single = static_cast<float>(rounded_to(type, value));
  if (type == Real::float64) {
    static_cast<double*>(data)[index] = value;
  } else if (type == Real::float32) {
    static_cast<float*>(data)[index] = single;
  } else {
    static_cast<std::uint16_t*>(data)[index] = std::bit_cast<std::uint32_t>(single) >> 16U;
  }
}

}  // namespace lockstep::sim
