#pragma once

#include <cstdint>

#include "lockstep/backend/cpu/vector.hpp"
#include "lockstep/core/float16.hpp"

// Converts dense runs between float16 and float with the processor's instructions. Those for eight
// lanes belong to F16C, which every processor with AVX2 has. They are written as assembly, since
// the header of their intrinsics is slow to compile. The operands are bare vectors, because with
// members of a `Vector` an unoptimised g++ 12 gives wrong values under AddressSanitizer.
namespace lockstep::detail::cpu {

#ifdef __x86_64__

struct F16cStep {
  static constexpr int lanes = 8;
  using Floats = Vector<float, lanes>;
  using Halves = Vector<std::uint16_t, lanes>;

  LOCKSTEP_AVX2 static void convert(float* to, const float16* from) {
    const Halves::Native halves = *reinterpret_cast<const Halves::InMemory*>(from);
    Floats::Native floats{};
    asm("vcvtph2ps %1, %0" : "=x"(floats) : "x"(halves));
    *reinterpret_cast<Floats::InMemory*>(to) = floats;
  }
  LOCKSTEP_AVX2 static void convert(float16* to, const float* from) {
    const Floats::Native floats = *reinterpret_cast<const Floats::InMemory*>(from);
    Halves::Native halves{};
    asm("vcvtps2ph $0, %1, %0" : "=x"(halves) : "x"(floats));
    *reinterpret_cast<Halves::InMemory*>(to) = halves;
  }
};

struct Avx512Float16Step {
  static constexpr int lanes = 16;
  using Floats = Vector<float, lanes>;
  using Halves = Vector<std::uint16_t, lanes>;

  LOCKSTEP_AVX512 static void convert(float* to, const float16* from) {
    const Halves::Native halves = *reinterpret_cast<const Halves::InMemory*>(from);
    Floats::Native floats{};
    asm("vcvtph2ps %1, %0" : "=v"(floats) : "v"(halves));
    *reinterpret_cast<Floats::InMemory*>(to) = floats;
  }
  LOCKSTEP_AVX512 static void convert(float16* to, const float* from) {
    const Floats::Native floats = *reinterpret_cast<const Floats::InMemory*>(from);
    Halves::Native halves{};
    asm("vcvtps2ph $0, %1, %0" : "=v"(halves) : "v"(floats));
    *reinterpret_cast<Halves::InMemory*>(to) = halves;
  }
};

template <class Step, class To, class From>
struct ConvertVectors {
  To* to;
  const From* from;
  Index count;

  LOCKSTEP_IN_LOOP void operator()() const {
    for (Index i = 0; i < count; i += Step::lanes) Step::convert(to + i, from + i);
  }
};

#endif

/// One of the two types is float16, and the other float.
template <class To, class From>
void convert_float16(To* to, const From* from, Index count) {
  Index done = 0;
#ifdef __x86_64__
  const InstructionSet chosen = instruction_set();
  if (chosen == InstructionSet::avx512) {
    done = count - count % Avx512Float16Step::lanes;
    run_avx512(ConvertVectors<Avx512Float16Step, To, From>{to, from, done});
  } else if (chosen == InstructionSet::avx2) {
    done = count - count % F16cStep::lanes;
    run_avx2(ConvertVectors<F16cStep, To, From>{to, from, done});
  }
#endif
  for (Index i = done; i < count; ++i) to[i] = from[i];
}

}  // namespace lockstep::detail::cpu
