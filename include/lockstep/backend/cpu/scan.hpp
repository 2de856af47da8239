#pragma once

#include <algorithm>

#include "lockstep/backend/cpu/simd.hpp"
#include "lockstep/backend/math/scan.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail::cpu {

/// The arrays of one scan. `factors` or `terms` may be null.
template <class T>
struct ScanLoop {
  using State = math::ScanState<T>;
  static constexpr Index strip = 512;

  T* out;
  const T* factors;
  const T* terms;
  Index size;
  Index step;  ///< From one element of a line to the next, and negative in a reversed scan.

  State initial() const { return terms != nullptr ? 0 : 1; }

  /// Scans `Count` lines that start `gap` apart. Each step waits for the one before, so several
  /// lines at once keep the processor busy.
  template <int Count>
  LOCKSTEP_LOOPS void lines(Index first, Index gap) const {
    const ScanLoop own = *this;  // No store can change a copy.
    State states[Count];
    std::fill_n(states, Count, initial());
    for (Index i = 0; i < own.size; ++i, first += own.step) {
      unrolled<Count>([&](int line)
                          LOCKSTEP_IN_LOOP { own.advance(states[line], first + line * gap); });
    }
  }

  /// Scans up to `strip` lines that lie side by side, and vectorises across them.
  void adjacent_lines(Index first, Index width) const {
    vectorized<T>([=, own = *this]() LOCKSTEP_IN_LOOP {
      State states[strip];
      std::fill_n(states, width, own.initial());
      for (Index i = 0; i < own.size; ++i) {
        const Index row = first + i * own.step;
        for_each_lane(width, [&](Index line) { own.advance(states[line], row + line); });
      }
    });
  }

  LOCKSTEP_IN_LOOP void advance(State& state, Index at) const {
    if (factors != nullptr) state *= static_cast<State>(factors[at]);
    if (terms != nullptr) state += static_cast<State>(terms[at]);
    out[at] = static_cast<T>(state);
  }
};

inline void scan(const View& out, const View* factors, const View* terms, bool reversed) {
  if (out.numel() == 0) return;
  const Index outer = out.shape[0];
  const Index size = out.shape[1];
  const Index inner = out.shape[2];
  const Index start = reversed ? (size - 1) * inner : 0;
  math::with_scan_type(out.dtype, [&]<class T>() {
    const ScanLoop<T> loop{out.as<T>(), factors != nullptr ? factors->as<T>() : nullptr,
                           terms != nullptr ? terms->as<T>() : nullptr, size,
                           reversed ? -inner : inner};
    Index block = 0;
    for (; inner == 1 && block + 2 <= outer; block += 2) {
      loop.template lines<2>(block * size + start, size);
    }
    for (; block < outer; ++block) {
      const Index first = block * size * inner + start;
      for (Index line = 0; line < inner; line += inner < 4 ? 1 : loop.strip) {
        if (inner < 4) {
          loop.template lines<1>(first + line, 0);
        } else {
          loop.adjacent_lines(first + line, std::min(loop.strip, inner - line));
        }
      }
    }
  });
}

}  // namespace lockstep::detail::cpu
