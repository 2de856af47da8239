#pragma once

#include <algorithm>

#include "lockstep/backend/cpu/simd.hpp"
#include "lockstep/backend/math/scan.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail::cpu {

/// Runs one scan. The pointers are those of the element at which the first line starts.
template <class T, bool HasFactors, bool HasTerms>
struct ScanLoop {
  using State = math::ScanState<T>;
  static constexpr State initial = HasTerms ? 0 : 1;
  static constexpr int together = 8;
  static constexpr Index strip = 512;

  T* out;
  const T* factors;
  const T* terms;
  Index outer;
  Index size;
  Index inner;
  Index step;  ///< From one element of a line to the next, and negative in a reversed scan.

  LOCKSTEP_IN_LOOP void operator()() const {
    Index block = 0;
    for (; inner == 1 && block + together <= outer; block += together) {
      distant_lines<together>(block * size);
    }
    for (; block < outer; ++block) {
      const Index first = block * size * inner;
      for (Index line = 0; inner < 4 && line < inner; ++line) distant_lines<1>(first + line);
      for (Index line = 0; inner >= 4 && line < inner; line += strip) {
        adjacent_lines(first + line, std::min(strip, inner - line));
      }
    }
  }

  /// Scans `Count` lines that follow each other. Each step waits for the one before, so it takes
  /// several lines at once to keep the processor busy.
  template <int Count>
  LOCKSTEP_IN_LOOP void distant_lines(Index first) const {
    State states[Count];
    std::fill_n(states, Count, initial);
    // The processor does not foresee several short lines in one page, so the next are prefetched.
    const bool prefetches = Count > 1 && size <= 4096;
    const Index lowest = step < 0 ? first - (size - 1) : first;
    for (Index i = 0; i < size; ++i, first += step) {
      if (prefetches && i % 2 == 0) prefetch(lowest + Count * i, Count * size);
      unrolled<Count>([&](int line)
                          LOCKSTEP_IN_LOOP { advance(states[line], first + line * size); });
    }
  }

  /// Scans lines that lie side by side, and vectorises across them.
  LOCKSTEP_IN_LOOP void adjacent_lines(Index first, Index width) const {
    State states[strip];
    std::fill_n(states, width, initial);
    for (Index i = 0; i < size; ++i, first += step) {
      for_each_lane(width, [&](Index line) { advance(states[line], first + line); });
    }
  }

  LOCKSTEP_IN_LOOP void prefetch(Index at, Index elements_ahead) const {
    const Index distance = std::max<Index>(elements_ahead * Index{sizeof(T)}, 4096);
    if constexpr (HasFactors) prefetch_ahead(factors + at, 1, distance);
    if constexpr (HasTerms) prefetch_ahead(terms + at, 1, distance);
    prefetch_ahead(out + at, 1, distance);
  }

  LOCKSTEP_IN_LOOP void advance(State& state, Index at) const {
    if constexpr (HasFactors) state *= static_cast<State>(factors[at]);
    if constexpr (HasTerms) state += static_cast<State>(terms[at]);
    out[at] = static_cast<T>(state);
  }
};

template <class T, bool HasFactors, bool HasTerms>
void scan_as(const View& out, const View* factors, const View* terms, bool reversed) {
  const Index inner = out.shape[2];
  const Index start = reversed ? (out.shape[1] - 1) * inner : 0;
  vectorized<T>(ScanLoop<T, HasFactors, HasTerms>{
      out.as<T>() + start, HasFactors ? factors->as<T>() + start : nullptr,
      HasTerms ? terms->as<T>() + start : nullptr, out.shape[0], out.shape[1], inner,
      reversed ? -inner : inner});
}

inline void scan(const View& out, const View* factors, const View* terms, bool reversed) {
  if (out.numel() == 0) return;
  math::with_scan_type(out.dtype, [&]<class T>() {
    if (factors == nullptr) return scan_as<T, false, true>(out, factors, terms, reversed);
    if (terms == nullptr) return scan_as<T, true, false>(out, factors, terms, reversed);
    scan_as<T, true, true>(out, factors, terms, reversed);
  });
}

}  // namespace lockstep::detail::cpu
