#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

// Hot loops are compiled twice, for the build's own instruction set and for AVX2 with FMA, and one
// is chosen at run time. The choice is an ordinary branch: the resolver of `target_clones` would
// run before a sanitizer has started.

#if defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__)
// At -O2, g++ vectorises no loop of unknown length.
#define LOCKSTEP_LOOPS __attribute__((noinline, flatten, optimize("O3")))
#else
#define LOCKSTEP_LOOPS __attribute__((noinline, flatten))
#endif

// Marks what a hot loop calls, which takes on the loop's instruction set only by being inlined.
#define LOCKSTEP_INLINE __attribute__((always_inline))

namespace lockstep::detail::cpu {

using Index = std::int64_t;

constexpr Index divide_up(Index count, Index step) { return (count + step - 1) / step; }

template <class Body>
LOCKSTEP_LOOPS void run_baseline(Body body) {
  body();
}

#ifdef __x86_64__
inline bool has_avx2() {
  static const bool supported = [] {
    __builtin_cpu_init();  // A tensor at namespace scope may come before the runtime's own call.
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  }();
  return supported;
}
#define LOCKSTEP_AVX2 __attribute__((target("avx2,fma")))
#else
inline bool has_avx2() { return false; }
#define LOCKSTEP_AVX2
#endif

template <class Body>
LOCKSTEP_AVX2 LOCKSTEP_LOOPS void run_avx2(Body body) {
  body();
}

/// Runs loops over elements of T. Only float repays the compile time of vector code. `body` should
/// capture by value, so that the compiler knows that no store changes what it captured.
template <class T, class Body>
void vectorized(const Body& body) {
  if constexpr (!std::is_same_v<T, float>) {
    body();
  } else if (has_avx2()) {
    run_avx2(body);
  } else {
    run_baseline(body);
  }
}

/// Calls `step(i)` for each i below `count`. No step may touch what another writes.
template <class Step>
LOCKSTEP_INLINE inline void for_each_lane(Index count, const Step& step) {
#if defined(__GNUC__) && !defined(__clang__) && !defined(__CUDACC__)
#pragma GCC ivdep
#endif
  for (Index i = 0; i < count; ++i) step(i);
}

/// `keep ? value : 0` as a mask, which the compiler cannot turn back into a branch.
template <class T>
LOCKSTEP_INLINE inline T kept_if(bool keep, T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  return std::bit_cast<T>(std::bit_cast<Bits>(value) & -static_cast<Bits>(keep));
}

}  // namespace lockstep::detail::cpu
