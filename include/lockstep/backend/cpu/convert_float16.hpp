#pragma once

#include <cstdint>

#include "lockstep/backend/cpu/vector.hpp"
#include "lockstep/core/float16.hpp"

// Converts dense runs between float16 and float with the processor's instructions. Those for eight
// lanes belong to F16C, which every processor with AVX2 has. They are written as assembly, since
// the header of their intrinsics is slow to compile.
namespace lockstep::detail::cpu {

#ifdef __x86_64__

struct F16cStep {
  static constexpr int lanes = 8;

  LOCKSTEP_AVX2 static void convert(float* to, const float16* from) {
    const auto halves = Vector<std::uint16_t, lanes>::load(&from->bits);
    Vector<float, lanes> floats{};
    asm("vcvtph2ps %1, %0" : "=x"(floats.lanes) : "x"(halves.lanes));
    floats.store(to);
  }
  LOCKSTEP_AVX2 static void convert(float16* to, const float* from) {
    const auto floats = Vector<float, lanes>::load(from);
    Vector<std::uint16_t, lanes> halves{};
    asm("vcvtps2ph $0, %1, %0" : "=x"(halves.lanes) : "x"(floats.lanes));
    halves.store(&to->bits);
  }
};

struct Avx512Float16Step {
  static constexpr int lanes = 16;

  LOCKSTEP_AVX512 static void convert(float* to, const float16* from) {
    const auto halves = Vector<std::uint16_t, lanes>::load(&from->bits);
    Vector<float, lanes> floats{};
    asm("vcvtph2ps %1, %0" : "=v"(floats.lanes) : "v"(halves.lanes));
    floats.store(to);
  }
  LOCKSTEP_AVX512 static void convert(float16* to, const float* from) {
    const auto floats = Vector<float, lanes>::load(from);
    Vector<std::uint16_t, lanes> halves{};
    asm("vcvtps2ph $0, %1, %0" : "=v"(halves.lanes) : "v"(floats.lanes));
    halves.store(&to->bits);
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
