#pragma once

#include <initializer_list>
#include <memory>

#include "lockstep/autograd/undo.hpp"
#include "lockstep/backend/array.hpp"

// Lets a skipped step restore batch norm's running statistics. While an optimizer exists that may
// skip a step, the statistics are copied on the device before each update. Only a skipped step
// reads the copies, so they never make an ordinary step wait for the device.
namespace lockstep::detail {

/// Makes batch norms copy their running statistics for as long as the result lives.
std::shared_ptr<void> keep_statistics_copies();

/// Begins a write to the running mean, variance and count of one batch norm, which may be
/// undefined. Returns what undoes the write on every replica, or null if this thread made no copy.
std::shared_ptr<const Undo> begin_statistics_update(std::initializer_list<Array> statistics);

/// Puts back each batch norm of the calling thread whose statistics are no longer finite. This
/// covers those that are in no graph, such as a frozen one on the input. It waits for the devices.
void restore_nonfinite_statistics();

/// Tells the calling thread's batch norms that their next update belongs to a new step.
void end_statistics_step();

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/distributed/running_statistics-inl.hpp"
#endif
