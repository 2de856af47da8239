#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/backend/tensor_table.hpp"
#include "lockstep/distributed/bucket_sink.hpp"
#include "lockstep/distributed/replicated_tensor.hpp"

// Uses of gradients that backward has reduce-scattered, without gathering them.
namespace lockstep::detail {

/// Returns null unless `parameter` is a copy of a replicated parameter.
inline const BucketSink* bucket_sink_of(const Var& parameter) {
  return parameter->node != nullptr ? bucket_sink_of(*parameter->node) : nullptr;
}

inline bool has_scattered_gradient(const Var& parameter) {
  const BucketSink* sink = bucket_sink_of(parameter);
  return sink != nullptr && sink->has_gradient() && sink->bucket->is_scattered();
}

/// Makes backward reduce-scatter the parameter's bucket for as long as `optimizer` lives. The
/// parameter may be wrapped later.
inline void mark_sharded(const Var& parameter, const std::shared_ptr<const void>& optimizer) {
  if (AccumulateGrad* leaf = parameter.leaf()) leaf->sharded_by = optimizer;
  if (const BucketSink* sink = bucket_sink_of(parameter)) {
    sink->bucket->slot(sink->slot).sharded_by = optimizer;
  }
}

/// Returns how a sharded optimizer divides the parameter. That is not at all if it has no replicas,
/// or is frozen and has no gradient.
inline Ownership ownership_of(const Var& parameter) {
  const BucketSink* sink = bucket_sink_of(parameter);
  return sink != nullptr ? sink->bucket->ownership(sink->slot) : Ownership{};
}

/// Returns a replicated parameter's slot on a local rank, without gathering it.
inline Array gradient_slot(const Var& parameter, int rank) {
  const BucketSink& sink = *bucket_sink_of(parameter);
  return sink.bucket->view(sink.slot, rank);
}

/// Returns the part of that slot which the rank owns.
inline Array owned_gradient(const Var& parameter, int rank) {
  return ownership_of(parameter).owned(gradient_slot(parameter, rank), rank);
}

/// Returns the parameters whose gradients are scattered, in one list for each mesh.
inline std::vector<std::vector<Var>> scattered_by_mesh(const std::vector<Var>& parameters) {
  std::vector<std::vector<Var>> lists;
  for (const Var& parameter : parameters) {
    if (!has_scattered_gradient(parameter)) continue;
    const ReplicaGroup& group = bucket_sink_of(parameter)->bucket->group();
    const auto list = std::ranges::find_if(lists, [&](const std::vector<Var>& other) {
      return bucket_sink_of(other.front())->bucket->group().has_same_replicas(group);
    });
    (list != lists.end() ? *list : lists.emplace_back()).push_back(parameter);
  }
  return lists;
}

/// Call before using or changing the shards of gradients. If all processes have come with the same
/// `purpose` and parameters, the gradients stay scattered. Otherwise they are gathered, so that
/// each process can go on alone.
inline void agree_or_gather(const std::vector<Var>& parameters, std::string_view purpose) {
  for (const std::vector<Var>& list : scattered_by_mesh(parameters)) {
    const ReplicaGroup group = bucket_sink_of(list.front())->bucket->group();
    while (group.spans_processes()) {
      Numbers request;
      for (const Var& parameter : list) {
        const BucketSink& sink = *bucket_sink_of(parameter);
        if (sink.bucket->is_scattered())
          request.insert(request.end(), {sink.bucket->index(), sink.slot});
      }
      if (request.empty()) break;
      if (!group.process_rendezvous({RendezvousKind::gradient_shards, purpose}, request).empty())
        break;
    }
  }
}

/// Call if this process fails to change its shards after `agree_or_gather`. The others have changed
/// theirs, so a second try would gather a mixture.
inline void spoil_shards(const std::vector<Var>& parameters) {
  for (const Var& parameter : parameters) {
    if (has_scattered_gradient(parameter) && replica_group_of(parameter).spans_processes()) {
      parameter.leaf()->sink().health().is_spoiled = true;
    }
  }
}

/// Returns one double on each local rank: the sum of the squares of the elements that it owns. The
/// parameters are one of the lists of `scattered_by_mesh`.
inline std::vector<Array> owned_squares(const std::vector<Var>& parameters) {
  struct Job {
    std::vector<Array> gradients;
    TensorTable table;
    Array square;
  };
  const ReplicaGroup group = replica_group_of(parameters.front());
  const auto jobs = std::make_shared<std::vector<Job>>();
  std::vector<Array> squares;
  for (int rank = 0; rank < group.size(); ++rank) {
    std::vector<Array> gradients;
    gradients.reserve(parameters.size());
    for (const Var& parameter : parameters) gradients.push_back(owned_gradient(parameter, rank));
    TensorTable table(gradients, group.devices()[rank]);
    squares.push_back(empty_array({}, DType::float64, table.device()));
    jobs->push_back({std::move(gradients), std::move(table), squares.back()});
  }
  group.for_each_replica([jobs](int rank) {
    const Job job = std::move((*jobs)[rank]);  // A worker may hold `jobs` a moment longer.
    job.square.queue().sum_squares(job.square, job.table.list());
  });
  return squares;
}

/// Calls `agree_or_gather`, and returns for each mesh the sum of the squares of the gradients that
/// are still scattered, as one double on its first device.
inline std::vector<Array> scattered_squares(const std::vector<Var>& parameters,
                                            std::string_view purpose) {
  // All that can run out of memory comes before the processes commit to an all-reduce.
  const std::vector<std::vector<Var>> lists = scattered_by_mesh(parameters);
  std::vector<std::vector<Array>> terms;
  terms.reserve(lists.size());
  for (const std::vector<Var>& list : lists) terms.push_back(owned_squares(list));
  agree_or_gather(parameters, purpose);
  std::vector<Array> squares;
  for (std::size_t i = 0; i < lists.size(); ++i) {
    std::vector<Var> left = lists[i];
    if (std::erase_if(left, std::not_fn(has_scattered_gradient)) == lists[i].size()) continue;
    if (left.size() != lists[i].size()) terms[i] = owned_squares(left);
    const ReplicaGroup group = replica_group_of(left.front());
    group.mesh().all_reduce(terms[i], Overlap::no, group.timeout());
    squares.push_back(terms[i].front());
  }
  return squares;
}

}  // namespace lockstep::detail
