#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/autograd/var.hpp"
#include "lockstep/distributed/replicated_storage.hpp"

namespace lockstep::detail {

/// One parameter or buffer, with a copy on every local rank. It is the `Variable::owner` of those
/// copies, and the wrappers that use it own it. When the last wrapper goes, the first copy carries
/// on alone, with its gradient.
class ReplicatedTensor {
 public:
  /// Takes one tensor for each local rank, and broadcasts the values of the first to all replicas.
  static std::shared_ptr<ReplicatedTensor> create(std::vector<Var> copies,
                                                  const ReplicaGroup& group);

  ReplicatedTensor(const ReplicatedTensor&) = delete;
  ReplicatedTensor& operator=(const ReplicatedTensor&) = delete;
  ~ReplicatedTensor();

  const ReplicaGroup& group() const { return storage_->group(); }
  ReplicatedStorage& storage() const { return *storage_; }
  /// By local rank. The first is the user's own tensor.
  const std::vector<Var>& copies() const { return copies_; }

 private:
  ReplicatedTensor() = default;

  std::shared_ptr<ReplicatedStorage> storage_;
  std::vector<Var> copies_;
};

/// Returns null unless `x` is one of the copies of a replicated tensor.
inline std::shared_ptr<ReplicatedTensor> replicated_tensor_of(const Var& x) {
  return std::static_pointer_cast<ReplicatedTensor>(x->owner.lock());
}

/// Returns the copies by local rank, or `x` alone if it is not replicated.
inline std::vector<Var> copies_of(const Var& x) {
  const std::shared_ptr<ReplicatedTensor> replicated = replicated_tensor_of(x);
  return replicated != nullptr ? replicated->copies() : std::vector<Var>{x};
}

inline ReplicaGroup replica_group_of(const Var& x) {
  const std::shared_ptr<ReplicatedTensor> replicated = replicated_tensor_of(x);
  return replicated != nullptr ? replicated->group() : ReplicaGroup();
}

/// Makes backward sum the gradients of these parameters over the replicas, by moving the gradients
/// into buckets of `bucket_bytes`. A larger parameter is never split, and small ones may add a
/// sixteenth. The parameters have one group and come in the model's order.
void assign_buckets(std::span<ReplicatedTensor* const> parameters, std::size_t bucket_bytes);

/// Freezes a leaf, or asks for its gradient. Outside a replica this reaches all copies.
void set_requires_grad(const Var& x, bool wanted);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/distributed/replicated_tensor-inl.hpp"
#endif
