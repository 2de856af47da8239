#pragma once

#include <algorithm>
#include <map>
#include <utility>

#include "lockstep/distributed/bucket_sink.hpp"
#include "lockstep/distributed/replicated_tensor.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::shared_ptr<ReplicatedTensor> ReplicatedTensor::create(
    std::vector<Var> copies, const ReplicaGroup& group) {
  const std::shared_ptr<ReplicatedTensor> tensor(new ReplicatedTensor);
  tensor->storage_ = std::make_shared<ReplicatedStorage>(group);
  tensor->copies_ = std::move(copies);
  for (int rank = 0; rank < group.size(); ++rank) {
    tensor->storage_->set_block(rank, tensor->copies_[rank].array().storage);
    tensor->copies_[rank]->owner = tensor;
  }
  tensor->storage_->broadcast(0, CommScope::world);
  const Array& first = tensor->copies_.front().array();
  if (first.storage->is_borrowed()) expose(first);
  return tensor;
}

LOCKSTEP_INLINE ReplicatedTensor::~ReplicatedTensor() {
  for (std::size_t rank = 0; rank < copies_.size(); ++rank) {
    AccumulateGrad* leaf = copies_[rank].leaf();
    if (leaf == nullptr || leaf->external_sink == nullptr) continue;
    leaf->is_orphan = rank != 0;
    if (rank == 0) {
      const BucketSink& sink = *bucket_sink_of(*leaf);
      if (sink.has_gradient() && sink.bucket->is_scattered()) {
        // A destructor must not wait for other replicas.
        leaf->gather_gradient = [sink] { return sink.gradient(); };
      } else {
        leaf->own_gradient = sink.gradient();
      }
      leaf->own_health = leaf->sink().health();
    }
    leaf->external_sink = nullptr;
  }
}

LOCKSTEP_INLINE void assign_buckets(std::span<ReplicatedTensor* const> parameters,
                                    std::size_t bucket_bytes) {
  if (parameters.empty()) return;
  std::size_t total_bytes = 0;
  for (const ReplicatedTensor* parameter : parameters) {
    total_bytes += parameter->storage().blocks().front()->bytes();
  }
  // The first layers' gradients come last in backward, when no work is left to hide their
  // all-reduce, so the buckets start small and grow.
  std::size_t limit = std::clamp<std::size_t>(total_bytes / 16, 4096, std::size_t{1} << 20U);
  struct OpenBucket {
    std::shared_ptr<GradBucket> bucket;
    std::size_t excess = 0;  ///< The bytes of the parameters that did not fit.
  };
  std::map<DType, OpenBucket> open;
  std::vector<BucketSink> sinks;
  for (const ReplicatedTensor* parameter : parameters) {
    const AccumulateGrad& first = *parameter->copies().front().leaf();
    const DType dtype = first.result().dtype;
    const auto bytes = static_cast<std::size_t>(first.result().shape.numel()) * size_of(dtype);
    const std::size_t capacity = std::min(limit, bucket_bytes);
    auto& [bucket, excess] = open[dtype];
    // A few small parameters, such as biases, may join a full bucket. If one opened a new bucket,
    // the next large weight might not fit there, and leave it a collective of its own.
    if (bucket != nullptr && bucket->bytes() + bytes > capacity) excess += bytes;
    if (excess > capacity / 16) {
      bucket = nullptr;
      excess = 0;
      limit = std::min(limit, bucket_bytes / 4 + 1) * 4;
    }
    if (bucket == nullptr) bucket = GradBucket::create(parameters.front()->group(), dtype);
    sinks.emplace_back(bucket,
                       bucket->add_slot(first, !parameter->copies().front().requires_grad()), 0);
  }
  // A bucket must have all its slots before it takes memory for a gradient.
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    BucketSink& sink = sinks[i];
    AccumulateGrad& first = *parameters[i]->copies().front().leaf();
    sink.health().is_spoiled = first.own_health.is_spoiled;
    sink.health().last_abort = first.own_health.last_abort;
    sink.health().unscaling = first.own_health.unscaling;
    if (first.sink().has_gradient()) sink.accumulate(first.sink().gradient(), false);
    first.own_gradient = {};
    int rank = 0;
    for (const Var& copy : parameters[i]->copies()) {
      copy.leaf()->external_sink = std::make_unique<BucketSink>(sink.bucket, sink.slot, rank++);
    }
  }
}

LOCKSTEP_INLINE void set_requires_grad(const Var& x, bool wanted) {
  if (wanted && !is_floating(x.dtype())) {
    fail("requires_grad: a tensor of ", x.dtype(),
         " has no gradient; convert it with cast<float>(x)");
  }
  if (x.requires_grad() && x.leaf() == nullptr) {
    if (wanted) return;
    fail("requires_grad: this tensor is the result of ", x->node->operation,
         ", and only a leaf can be frozen; use detach()");
  }
  if (x->role == Role::buffer && wanted) {
    fail("requires_grad: a Buffer is never trained; make it a Parameter");
  }
  if (wanted && x->node == nullptr) {
    x->node = std::make_shared<AccumulateGrad>(x.array());
    x.forget_base();
  }
  if (context().replica != nullptr) {
    x->requires_grad = wanted;
    return;
  }
  for (const Var& copy : copies_of(x)) copy->requires_grad = wanted;
  if (x->node == nullptr) return;
  if (const BucketSink* sink = bucket_sink_of(*x->node)) sink->set_frozen(!wanted);
}

}  // namespace lockstep::detail
