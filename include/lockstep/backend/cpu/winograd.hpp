#pragma once

#include <algorithm>
#include <array>

#include "lockstep/backend/cpu/vector.hpp"

// The transforms of Winograd's F(2x2, 3x3) (Lavin and Gray, 2016), which computes a 2x2 tile of a
// 3x3 convolution with 16 multiplications in place of 36. These transforms only add and halve, so
// the result is about as accurate as the direct sum. Larger tiles would lose accuracy.
namespace lockstep::detail::cpu::winograd {

// Each struct below multiplies a vector by a small constant matrix. `transform` takes such a struct
// as its `Rule`, and applies it down the columns of a tile and then along the rows.

struct FromInput {
  static constexpr int inputs = 4;
  static constexpr int outputs = 4;
  template <class V>
  LOCKSTEP_IN_LOOP static void apply(V* out, const V* d) {
    out[0] = d[0] - d[2];
    out[1] = d[1] + d[2];
    out[2] = d[2] - d[1];
    out[3] = d[3] - d[1];
  }
};

struct FromWeight {
  static constexpr int inputs = 3;
  static constexpr int outputs = 4;
  template <class V>
  LOCKSTEP_IN_LOOP static void apply(V* out, const V* g) {
    out[0] = g[0];
    out[1] = (g[0] + g[2] + g[1]) * 0.5F;
    out[2] = (g[0] + g[2] - g[1]) * 0.5F;
    out[3] = g[2];
  }
};

struct ToOutput {
  static constexpr int inputs = 4;
  static constexpr int outputs = 2;
  template <class V>
  LOCKSTEP_IN_LOOP static void apply(V* out, const V* m) {
    out[0] = m[0] + m[1] + m[2];
    out[1] = m[1] - m[2] + m[3];
  }
};

/// The transpose of `ToOutput`.
struct FromOutputGradient {
  static constexpr int inputs = 2;
  static constexpr int outputs = 4;
  template <class V>
  LOCKSTEP_IN_LOOP static void apply(V* out, const V* y) {
    out[0] = y[0];
    out[1] = y[0] + y[1];
    out[2] = y[0] - y[1];
    out[3] = y[1];
  }
};

/// The transpose of `FromWeight`.
struct ToWeightGradient {
  static constexpr int inputs = 4;
  static constexpr int outputs = 3;
  template <class V>
  LOCKSTEP_IN_LOOP static void apply(V* out, const V* u) {
    out[0] = (u[1] + u[2]) * 0.5F + u[0];
    out[1] = (u[1] - u[2]) * 0.5F;
    out[2] = (u[1] + u[2]) * 0.5F + u[3];
  }
};

/// The addresses of a tile's pixels, row by row. `shift` selects the first channel.
template <int Side>
struct Scattered {
  std::array<float*, Side * Side> places;
  Index shift = 0;
  LOCKSTEP_IN_LOOP float* operator[](int i) const { return places[i] + shift; }
};

/// The addresses of a tile's pixels, where they are `step` elements apart.
struct Planes {
  float* first;
  Index step;
  LOCKSTEP_IN_LOOP float* operator[](int i) const { return first + i * step; }
};

/// The number of channels must be a multiple of this, so that it fills whole vectors on every
/// instruction set.
inline constexpr Index channel_multiple = 16;

/// Applies `Rule` to the tile at `source` in each channel, and writes the resulting tile to
/// `target`.
template <class Rule, class To, class From>
void transform(const To& target, const From& source, Index channels) {
  with_lanes<float>([&target, &source, channels]<int Lanes>() LOCKSTEP_IN_LOOP {
    using V = Vector<float, Lanes>;
    constexpr int in = Rule::inputs;
    constexpr int out = Rule::outputs;
    const To to = target;
    const From from = source;
    for (Index c = 0; c < channels; c += Lanes) {
      V halfway[in][out];
      unrolled<in>([&](int j) LOCKSTEP_IN_LOOP {
        V column[in];
        unrolled<in>([&](int i) LOCKSTEP_IN_LOOP { column[i] = V::load(from[i * in + j] + c); });
        Rule::apply(halfway[j], column);
      });
      unrolled<out>([&](int i) LOCKSTEP_IN_LOOP {
        V row[in];
        V result[out];
        unrolled<in>([&](int j) LOCKSTEP_IN_LOOP { row[j] = halfway[j][i]; });
        Rule::apply(result, row);
        unrolled<out>([&](int j) LOCKSTEP_IN_LOOP { result[j].store(to[i * out + j] + c); });
      });
    }
  });
}

}  // namespace lockstep::detail::cpu::winograd
