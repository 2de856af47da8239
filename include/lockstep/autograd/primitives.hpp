#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/autograd/record.hpp"
#include "lockstep/distributed/collectives.hpp"
#include "lockstep/sharding/rules.hpp"

// The few differentiable operations that the engine itself is built on.
namespace lockstep::detail {

inline void pass_gradient_on(BackwardContext& backward) { backward.set(0, backward.grad()); }

/// The same values under another tag. Only a temporary that nobody else holds is changed itself.
LOCKSTEP_ENTRY Var with_sharding(Var x, Sharding sharding) {
  if (x.is_only_handle() && x.leaf() == nullptr && x->role == Role::value) {
    x->sharding = sharding;
    return x;
  }
  Var result = view_of(x, x.array(), sharding);
  const Scoped quiet(modes().detect_anomaly, false);
  record("view", result, {x}, {}, &pass_gradient_on);
  return result;
}

/// A copy with the given dense strides.
LOCKSTEP_ENTRY Var copy_with_strides(const char* operation, const Var& x, const Shape& strides) {
  Var result(converted(x.array(), strides, x.dtype()), kept_sharding(x));
  record(operation, result, {x}, {}, &pass_gradient_on);
  return result;
}

LOCKSTEP_ENTRY Var clone(const Var& x) {
  return copy_with_strides("clone", x, dense_strides_like(x.array()));
}

LOCKSTEP_ENTRY Var contiguous(const Var& x) {
  if (is_row_major(x.array())) return x;
  return copy_with_strides("contiguous", x, row_major_strides(x.shape()));
}

LOCKSTEP_ENTRY Var cast(const Var& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Sharding sharding = kept_sharding(x);
  // Truncated terms do not add up to the truncated sum.
  const bool keeps_sums = is_floating(dtype) || (!is_floating(x.dtype()) && dtype == DType::int64);
  if (sharding.kind == Sharding::partial && !keeps_sums) sharding = sharding.mixed_by("cast");
  Var result(converted(x.array(), dense_strides_like(x.array()), dtype), sharding);
  record("cast", result, {x}, {}, &pass_gradient_on);  // The engine converts gradients.
  return result;
}

/// `copy` has the values on that device, if the caller has sent them itself.
LOCKSTEP_ENTRY Var transfer(const Var& x, Device device, const Array& copy = {}) {
  if (x.device() == device) return x;
  Var result(copy.defined() ? copy : transferred(x.array(), device), kept_sharding(x));
  record("to", result, {x}, {}, [from = x.device()](BackwardContext& backward) {
    backward.set(0, transfer(backward.grad(), from));
  });
  return result;
}

/// For equal shapes, types and devices.
LOCKSTEP_ENTRY Var add_gradients(const Var& a, const Var& b) {
  Var sum(empty_array_like(a.array(), a.dtype()));
  map_into<math::Add>(sum.array(), a.array(), b.array());
  record("add", sum, {a, b}, {}, [](BackwardContext& backward) {
    backward.set(0, backward.grad());
    backward.set(1, backward.grad());
  });
  return sum;
}

/// What a replica learns from a sum over all.
struct AllReduceResult {
  std::shared_ptr<CollectiveNode>
      collective{};        ///< For `record_collective`; null if no replica needs a gradient.
  std::int64_t count = 0;  ///< The sum of the counts.
};

/// Sums a row-major buffer of float, double or int64_t over the replicas, in place, and a number on
/// the host with it. It is a meeting, whatever the tags say, and needs `Replica::has_peers`.
inline AllReduceResult all_reduce_(const char* operation, const Array& buffer,
                                   bool wants_graph = false, std::int64_t count = 0,
                                   CommScope scope = CommScope::world) {
  struct Offer {
    const Array& buffer;
    bool wants_graph;
    AllReduceResult reduced;
  } mine{buffer, wants_graph, {.count = count}};
  const Replica& replica = *context().replica;
  if (buffer.device() != replica.device) {
    fail<DeviceError>(public_name(operation), ": the tensor is on ", buffer.device(),
                      " but this replica is on ", replica.device, "; move it there with to()");
  }
  const ActiveRanks& active = *replica.active;
  const CollectiveFingerprint fingerprint{public_name(operation), &buffer};
  replica.call->rendezvous(
      replica.local_rank, fingerprint, &mine, [&](std::span<void* const> offers) {
        DeviceMesh& mesh = *active.mesh;
        std::vector<Array> buffers;
        AllReduceResult all;
        bool is_graph_wanted = false;
        for (int rank = 0; rank < mesh.size(); ++rank) {
          const auto* offer = static_cast<Offer*>(offers[rank]);
          buffers.push_back(offer != nullptr
                                ? offer->buffer
                                : full_array(buffer.shape, 0, buffer.dtype, mesh.device(rank)));
          if (offer == nullptr) continue;
          all.count += offer->reduced.count;
          is_graph_wanted = is_graph_wanted || offer->wants_graph;
        }
        if (mesh.process_group() != nullptr && scope == CommScope::world) {
          const Numbers own{std::exchange(all.count, 0), is_graph_wanted ? 1 : 0};
          for (const Numbers& theirs :
               mesh.process_rendezvous(fingerprint.str(), own, active.timeout)) {
            all.count += theirs[0];
            is_graph_wanted = is_graph_wanted || theirs[1] != 0;
          }
        }
        mesh.all_reduce(buffers, Overlap::no, active.timeout, scope);
        if (is_graph_wanted) all.collective = std::make_shared<CollectiveNode>(active);
        for (const int rank : active.ranks) static_cast<Offer*>(offers[rank])->reduced = all;
      });
  return mine.reduced;
}

/// The differentiable sum of `x` over the replicas, tagged shared. `count`, if given, is summed
/// too.
LOCKSTEP_ENTRY Var all_reduce(const char* operation, const Var& x, std::int64_t* count = nullptr,
                              CommScope scope = CommScope::world) {
  const DType summed_as = is_floating(x.dtype()) ? wide(x.dtype()) : DType::int64;
  Array sum = converted(x.array(), row_major_strides(x.shape()), summed_as);
  const AllReduceResult reduced =
      all_reduce_(operation, sum, needs_graph({x}), count != nullptr ? *count : 0, scope);
  if (count != nullptr) *count = reduced.count;
  if (summed_as != x.dtype()) sum = converted(sum, sum.strides, x.dtype());
  Var result(std::move(sum));
  record_collective(operation, reduced.collective, result, {x}, {}, [=](BackwardContext& backward) {
    backward.set(0, all_reduce(operation, backward.grad(), nullptr, scope));
  });
  return result;
}

}  // namespace lockstep::detail
