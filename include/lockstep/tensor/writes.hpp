#pragma once

#include "lockstep/distributed/replicated_tensor.hpp"
#include "lockstep/sharding/rules.hpp"
#include "lockstep/tensor/checks.hpp"

// Writes in place. They reach every copy of a replicated tensor, and build no graph:
// ops/assignment.hpp adds that.
namespace lockstep::detail {

void fill_in_place(const char* operation, const Var& target, Scalar value);
/// `source` may have any device and type.
void copy_in_place(const char* operation, const Var& target, const Var& source);
/// Computes `target = F(target, source)`, or `F(target, number)` if `source` is undefined.
/// `function` is the index of F in `math::Functions`.
void combine_in_place(const char* operation, int function, Linearity linearity, const Var& target,
                      const Var& source, Scalar number);

/// Checks a write to some elements of `target` that the caller will queue, and returns the sharding
/// for `set_written_sharding` after it. `placed` is the sharding that zeros would have after it.
Sharding begin_partial_write(const char* operation, const Var& target, const Sharding& placed,
                             bool accumulates);
/// Gives `target` its sharding after a write, and lets the other views of its memory know.
void set_written_sharding(const char* operation, const Var& target, const Sharding& after);

/// Call when the user gets a pointer to `x`. What is written through it is not known, so a constant
/// becomes local.
void note_raw_access(const Var& x);
/// Throws if a value that differs between replicas is about to be written to replicated state.
void refuse_per_shard_state(const char* operation, const Var& target, const Sharding& value);
/// Gives a parameter or buffer new memory, and leaves the old to the graphs that saved it.
void replace_memory(const Var& state, Array fresh);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/tensor/writes-inl.hpp"
#endif
