#pragma once

#include <memory>
#include <string>

#include "lockstep/parallel/check_interface.hpp"

// The experiment behind `check_parallel` and LOCKSTEP_CHECK_PARALLEL. check_call-inl.hpp chooses
// the splits and gives the verdict. check_trial.hpp runs one split, check_distance.hpp and
// check_noise.hpp tell rounding from a difference, check_trace.hpp finds where a difference began,
// and check_advice.hpp names its likely cure.
namespace lockstep::detail {

/// Returns `check_parallel`'s message, which is empty if the splits agree with one device.
std::string check_call(const CheckedCall& call);

/// Counts the calls of one wrapper that LOCKSTEP_CHECK_PARALLEL has checked.
struct FirstCalls;

/// Returns null unless LOCKSTEP_CHECK_PARALLEL is 1.
std::shared_ptr<FirstCalls> first_calls_to_check();

/// Checks `call` if it is among the first of its kind, and throws if a split differs.
void check_first_calls(FirstCalls& counts, DataParallelImpl& wrapper, bool is_training,
                       const CheckedCall& call);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/parallel/check_call-inl.hpp"
#endif
