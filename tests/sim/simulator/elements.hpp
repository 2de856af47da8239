#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

// Numbers in simulated memory, for the stand-ins of cuDNN, cuBLASLt and NCCL. They compute in
// double, and share no code with the library.
namespace lockstep::sim {

enum class Real : std::uint8_t { float16, bfloat16, float32, float64 };

inline std::size_t size_of(Real type) {
  return type == Real::float64 ? 8 : type == Real::float32 ? 4 : 2;
}

/// To the nearest float whose last `dropped` bits are zero, ties to even.
inline float shortened(float value, unsigned dropped) {
  if (value != value) return std::bit_cast<float>(0x7fc00000U);
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t half = (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1U);
  return std::bit_cast<float>((bits + half) >> dropped << dropped);
}

inline double as_tf32(double value) { return shortened(static_cast<float>(value), 13); }

/// IEEE 754's binary16 counts its magnitudes in order: 2048 steps of 2^-24, and then 1024 steps for
/// each further power of two, up to the infinity at 0x7c00.
inline std::uint16_t to_binary16(double value) {
  if (value != value) return 0x7fff;
  const double size = std::min(std::fabs(value), 65536.0);
  const int exponent = size < 0x1p-14 ? -14 : std::ilogb(size);
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return static_cast<std::uint16_t>((std::signbit(value) ? 0x8000 : 0) + (exponent + 14) * 1024 +
                                    steps);
}

inline double from_binary16(std::uint16_t bits) {
  const int count = bits % 0x8000;
  if (count > 0x7c00) return NAN;
  const int doublings = std::max(count / 1024 - 1, 0);
  const double size =
      count == 0x7c00 ? HUGE_VAL : std::ldexp(count - doublings * 1024, doublings - 24);
  return bits >= 0x8000 ? -size : size;
}

inline double rounded_to(Real type, double value) {
  if (type == Real::float64) return value;
  const auto single = static_cast<float>(value);
  if (type == Real::float16) return from_binary16(to_binary16(single));
  return type == Real::float32 ? single : shortened(single, 16);
}

inline double load(Real type, const void* data, std::int64_t index) {
  if (type == Real::float64) return static_cast<const double*>(data)[index];
  if (type == Real::float32) return static_cast<const float*>(data)[index];
  if (type == Real::float16) return from_binary16(static_cast<const std::uint16_t*>(data)[index]);
  const std::uint32_t upper = static_cast<const std::uint16_t*>(data)[index];
  return std::bit_cast<float>(upper << 16U);
}

inline void store(Real type, void* data, std::int64_t index, double value) {
  const auto single = static_cast<float>(rounded_to(type, value));
  if (type == Real::float64) {
    static_cast<double*>(data)[index] = value;
  } else if (type == Real::float32) {
    static_cast<float*>(data)[index] = single;
  } else if (type == Real::float16) {
    static_cast<std::uint16_t*>(data)[index] = to_binary16(single);
  } else {
    static_cast<std::uint16_t*>(data)[index] = std::bit_cast<std::uint32_t>(single) >> 16U;
  }
}

}  // namespace lockstep::sim
