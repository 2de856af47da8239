#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/gradient.hpp"

namespace lockstep::detail {

/// One parameter or buffer on every rank of a team. The wrappers that use it own it; when the last
/// goes, the first copy carries on alone, with its gradient.
struct ReplicatedTensor {
  ReplicatedTensor(DeviceMesh& mesh, Seconds timeout)
      : mirrors(std::make_shared<ReplicatedStorage>(mesh, timeout)) {}
  ReplicatedTensor(const ReplicatedTensor&) = delete;
  ReplicatedTensor& operator=(const ReplicatedTensor&) = delete;
  ~ReplicatedTensor() {
    for (const Var& copy : each) {
      AccumulateGrad* leaf = copy.leaf();
      if (leaf == nullptr || leaf->bucket == nullptr) continue;
      leaf->is_orphan = leaf->rank != 0;
      if (!leaf->is_orphan) {
        leaf->grad = gradient_of(*leaf);
        leaf->health = health_of(*leaf);
      }
      leaf->bucket = nullptr;
    }
  }

  DeviceMesh& mesh() const { return mirrors->mesh; }

  std::shared_ptr<ReplicatedStorage> mirrors;
  std::vector<Var> each{};  ///< The first is the user's own.
};

/// `x` alone unless it is replicated.
inline std::vector<Var> copies_of(const Var& x) {
  const std::shared_ptr<ReplicatedTensor> copies = x->copies.lock();
  return copies != nullptr ? copies->each : std::vector<Var>{x};
}

/// Outside a replica this reaches all copies.
LOCKSTEP_ENTRY void set_requires_grad(const Var& x, bool wanted) {
  if (wanted && !is_floating(x.dtype())) {
    fail("requires_grad: a tensor of ", x.dtype(),
         " has no gradient; convert it with cast<float>(x)");
  }
  if (x->node != nullptr && x.leaf() == nullptr) {
    if (wanted) return;
    fail("requires_grad: this tensor is the result of ", x->node->operation,
         ", and only a leaf can be frozen; use detach()");
  }
  if (x->role == Role::buffer && wanted) {
    fail("requires_grad: a Buffer is never trained; make it a Parameter");
  }
  if (wanted && x->node == nullptr) x->node = std::make_shared<AccumulateGrad>(x.array());
  if (context().replica != nullptr) {
    x->requires_grad = wanted;
    return;
  }
  for (const Var& copy : copies_of(x)) copy->requires_grad = wanted;
}

}  // namespace lockstep::detail
