#pragma once

#include <doctest.h>

#include <functional>

#include "lockstep/backend/cpu/simd.hpp"
#include "support/devices.hpp"

namespace lockstep::test {

/// Runs `body` once on a GPU, and on the CPU with each instruction set that this machine has.
inline void with_each_instruction_set(const std::function<void()>& body) {
  using detail::cpu::InstructionSet;
  struct Restore {
    InstructionSet best = detail::cpu::instruction_set();
    ~Restore() { detail::cpu::instruction_set() = best; }
  } const restore;
  for (const auto set : {InstructionSet::baseline, InstructionSet::avx2, InstructionSet::avx512}) {
    if (set > restore.best || (device().is_cuda() && set != restore.best)) continue;
    INFO("vectors of ", static_cast<int>(set), " bytes");
    detail::cpu::instruction_set() = set;
    body();
  }
}

}  // namespace lockstep::test

#define LOCKSTEP_KERNEL_TEST_AS(body, name)                            \
  static void body();                                                  \
  TEST_CASE(name) { lockstep::test::with_each_instruction_set(body); } \
  static void body()

/// A TEST_CASE that runs under `with_each_instruction_set`.
#define LOCKSTEP_KERNEL_TEST(name) LOCKSTEP_KERNEL_TEST_AS(DOCTEST_ANONYMOUS(kernel_test_), name)
