#pragma once

#include <string>

#include "lockstep/sharding/tensor_spec.hpp"

// The words of errors and warnings about a tensor's sharding.
namespace lockstep::detail {

/// Says what a tensor is, and which operation made it so. The text completes "the tensor is ...".
std::string describe_sharding(const Sharding& sharding);

/// Returns advice on how to get the whole batch's value from a tensor that is not rows or shared.
std::string cure_for(const Sharding& sharding);

/// Does what `describe_sharding` does for a partial or mixed tensor, and adds the cure.
std::string describe_split_dependence(const Sharding& sharding);

[[noreturn]] void fail_split_dependent(const char* operation, TensorSpec x);

/// Warns that `operation` was given a tensor with this sharding. `problem` ends with the cure.
void warn_of_operand(const char* operation, const Sharding& sharding, const char* problem);

inline void refuse_split_dependent(const char* operation, TensorSpec x) {
  if (x.sharding().is_split_dependent()) fail_split_dependent(operation, x);
}

/// Call before a mean over the replicas. On one sample's tensor, which is in a loop over the shard,
/// it would take in the samples that the other replicas have reached.
void warn_if_averaging_samples(const char* operation, const Sharding& sharding);

/// Throws for a mixed tensor, or warns if its rows were only inferred.
void refuse_mixed(const char* operation, const Sharding& sharding);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/sharding/errors-inl.hpp"
#endif
