#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "lockstep/core/config.hpp"

// Each hot loop is compiled for the build's own instruction set and for wider sets, and an ordinary
// branch picks a version at run time. The attribute `target_clones` is not used, because its
// resolver would run before a sanitizer has started.

// LOCKSTEP_LOOPS marks the function that holds a hot loop. LOCKSTEP_IN_LOOP marks a function or
// lambda that the loop calls, which must be inlined to be compiled for the loop's instruction set.
#if defined(__SANITIZE_ADDRESS__)
// With AddressSanitizer's instrumentation, the unrolled loops would take minutes to compile and
// gain nothing.
#define LOCKSTEP_LOOPS __attribute__((noinline))
#define LOCKSTEP_IN_LOOP
#elif defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__)
// At -O2, g++ vectorises no loop of unknown length.
#define LOCKSTEP_LOOPS __attribute__((noinline, flatten, optimize("O3")))
#define LOCKSTEP_IN_LOOP __attribute__((always_inline))
#else
#define LOCKSTEP_LOOPS __attribute__((noinline, flatten))
#define LOCKSTEP_IN_LOOP __attribute__((always_inline))
#endif

#ifdef __x86_64__
#define LOCKSTEP_AVX2 __attribute__((target("avx2,fma")))
#define LOCKSTEP_AVX512 __attribute__((target("avx2,fma,avx512f,avx512vl,avx512bw,avx512dq")))
#else
#define LOCKSTEP_AVX2
#define LOCKSTEP_AVX512
#endif

namespace lockstep::detail::cpu {

using Index = std::int64_t;

constexpr Index divide_up(Index count, Index step) { return (count + step - 1) / step; }
constexpr Index round_up(Index count, Index step) { return divide_up(count, step) * step; }

/// Each enumerator's value is the size of a vector in bytes.
enum class InstructionSet : std::uint8_t { baseline = 16, avx2 = 32, avx512 = 64 };

inline InstructionSet best_instruction_set() {
#ifdef __x86_64__
  // A tensor at namespace scope may be created before the compiler's runtime has made this call.
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool has_avx512 = __builtin_cpu_supports("avx512vl") &&
                            __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq");
    return has_avx512 ? InstructionSet::avx512 : InstructionSet::avx2;
  }
#endif
  return InstructionSet::baseline;
}

/// Returns the instruction set that the kernels use. It may be set to a narrower set, as tests do,
/// while no kernel is running.
LOCKSTEP_VISIBLE inline std::atomic<InstructionSet>& instruction_set() {
  static std::atomic<InstructionSet> chosen{best_instruction_set()};
  return chosen;
}

template <class Body>
LOCKSTEP_LOOPS void run_baseline(Body body) {
  body();
}
template <class Body>
LOCKSTEP_AVX2 LOCKSTEP_LOOPS void run_avx2(Body body) {
  body();
}
template <class Body>
LOCKSTEP_AVX512 LOCKSTEP_LOOPS void run_avx512(Body body) {
  body();
}

/// Runs `body`, which holds plain loops over elements of T for the compiler to vectorise. Only
/// float gets an AVX2 version, because other types are not worth the compile time. There is no
/// AVX-512 version, because such loops are limited by memory bandwidth. `body` should capture by
/// value, so that the compiler knows that no store changes a captured variable.
template <class T, class Body>
void vectorized(const Body& body) {
  if constexpr (!std::is_same_v<T, float>) {
    body();
  } else if (instruction_set() >= InstructionSet::avx2) {
    run_avx2(body);
  } else {
    run_baseline(body);
  }
}

/// Does as `vectorized` for loops that are limited by arithmetic, as those over exp are. These also
/// get an AVX-512 version.
template <class T, class Body>
void vectorized_widest(const Body& body) {
  if constexpr (std::is_same_v<T, float>) {
    if (instruction_set() == InstructionSet::avx512) return run_avx512(body);
  }
  vectorized<T>(body);
}

/// Returns the number of elements of T in the vectors that `with_lanes` uses by default.
template <class T>
Index vector_lanes() {
  const auto bytes = static_cast<Index>(instruction_set().load());
  return (sizeof(T) > 4 && bytes > 32 ? 32 : bytes) / Index{sizeof(T)};
}

template <class Body, int Lanes>
struct WithLanes {
  Body body;
  LOCKSTEP_IN_LOOP void operator()() const { body.template operator()<Lanes>(); }
};

/// Runs `body.template operator()<Lanes>()`, which works on explicit vectors of `Lanes` elements of
/// T. It picks the widest vectors that the processor has, up to `MaxBytes`.
template <class T, int MaxBytes = sizeof(T) == 4 ? 64 : 32, class Body>
void with_lanes(const Body& body) {
  constexpr int size = sizeof(T);
  const InstructionSet chosen = instruction_set();
  if constexpr (MaxBytes == 64) {
    if (chosen == InstructionSet::avx512) return run_avx512(WithLanes<Body, 64 / size>{body});
  }
  if constexpr (MaxBytes >= 32) {
    if (chosen >= InstructionSet::avx2) return run_avx2(WithLanes<Body, 32 / size>{body});
  }
  run_baseline(WithLanes<Body, 16 / size>{body});
}

/// Calls `step(i)` for each i below `count`. The compiler may assume that the steps are
/// independent, so no step may read or write what another step writes.
template <class Step>
LOCKSTEP_IN_LOOP inline void for_each_lane(Index count, const Step& step) {
#if defined(__GNUC__) && !defined(__clang__) && !defined(__CUDACC__)
#pragma GCC ivdep
#endif
  for (Index i = 0; i < count; ++i) step(i);
}

/// Prefetches the memory `distance` bytes ahead of these elements, for a loop that reads
/// sequentially. Without this, a core has too few reads in flight to use its memory bandwidth.
template <class T>
LOCKSTEP_IN_LOOP inline void prefetch_ahead(const T* first, Index count, Index distance = 4096) {
  constexpr Index cache_line = 64;
  const auto start = reinterpret_cast<std::uintptr_t>(first) + distance;
  for (Index byte = 0; byte < count * Index{sizeof(T)}; byte += cache_line) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the array, where a pointer cannot.
    __builtin_prefetch(reinterpret_cast<const void*>(start + byte));
  }
}

template <class Step, int... I>
LOCKSTEP_IN_LOOP inline void unrolled_over(const Step& step, std::integer_sequence<int, I...>) {
  (step(I), ...);
}

/// Calls `step(i)` for each i below N, with no loop, so that an array indexed by i can live in
/// registers.
template <int N, class Step>
LOCKSTEP_IN_LOOP inline void unrolled(const Step& step) {
  unrolled_over(step, std::make_integer_sequence<int, N>{});
}

/// Returns `keep ? value : 0`. It uses a bit mask, which the compiler cannot turn back into a
/// branch.
template <class T>
LOCKSTEP_IN_LOOP inline T kept_if(bool keep, T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  return std::bit_cast<T>(std::bit_cast<Bits>(value) & -static_cast<Bits>(keep));
}

}  // namespace lockstep::detail::cpu
