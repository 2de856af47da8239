#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/autograd/record.hpp"
#include "lockstep/replica/collectives.hpp"

// The few differentiable operations that the engine itself is built on.
namespace lockstep::detail {

inline Tag kept_tag(const Var& x) { return tracks_tags() ? x.tag() : Tag{}; }

inline void pass_gradient_on(Backward& backward) { backward.set(0, backward.grad()); }

/// The same values under another tag. Only a temporary that nobody else holds is changed itself.
LOCKSTEP_ENTRY Var retagged(Var x, Tag tag) {
  if (x.is_only_handle() && x.leaf() == nullptr && x->role == Role::value) {
    x->tag = tag;
    return x;
  }
  Var result = view_of(x, x.array(), tag);
  const Scoped quiet(modes().detect_anomaly, false);
  record("view", result, {x}, {}, &pass_gradient_on);
  return result;
}

/// A copy with the given dense strides.
LOCKSTEP_ENTRY Var copy_with_strides(const char* operation, const Var& x, const Shape& strides) {
  Var result(converted(x.array(), strides, x.dtype()), kept_tag(x));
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
  Tag tag = kept_tag(x);
  // Truncated terms do not add up to the truncated sum.
  const bool keeps_sums = is_floating(dtype) || (!is_floating(x.dtype()) && dtype == DType::int64);
  if (tag.kind == Tag::partial && !keeps_sums) tag = tag.mixed_by("cast");
  Var result(converted(x.array(), dense_strides_like(x.array()), dtype), tag);
  record("cast", result, {x}, {}, &pass_gradient_on);  // The engine converts gradients.
  return result;
}

/// `copy` has the values on that device, if the caller has sent them itself.
LOCKSTEP_ENTRY Var transfer(const Var& x, Device device, const Array& copy = {}) {
  if (x.device() == device) return x;
  Var result(copy.defined() ? copy : transferred(x.array(), device), kept_tag(x));
  record("to", result, {x}, {}, [from = x.device()](Backward& backward) {
    backward.set(0, transfer(backward.grad(), from));
  });
  return result;
}

/// For equal shapes, types and devices.
LOCKSTEP_ENTRY Var add_gradients(const Var& a, const Var& b) {
  Var sum(empty_array_like(a.array(), a.dtype()));
  map_into<math::Add>(sum.array(), a.array(), b.array());
  record("add", sum, {a, b}, {}, [](Backward& backward) {
    backward.set(0, backward.grad());
    backward.set(1, backward.grad());
  });
  return sum;
}

/// What a replica learns from a sum over all.
struct Crossing {
  std::shared_ptr<Joint> joint{};  ///< For `record_joint`; null if no replica needs a gradient.
  std::int64_t count = 0;          ///< The sum of the counts.
};

/// Sums a row-major buffer of float, double or int64_t over the replicas, in place, and a number on
/// the host with it. It is a meeting, whatever the tags say, and needs `Replica::has_company`.
inline Crossing sum_in_place(const char* operation, const Array& buffer, bool wants_graph = false,
                             std::int64_t count = 0, Reach reach = Reach::group) {
  struct Offer {
    const Array& buffer;
    bool wants_graph;
    Crossing crossing;
  } mine{buffer, wants_graph, {.count = count}};
  const Replica& replica = *context().replica;
  if (buffer.device() != replica.device) {
    fail<DeviceError>(public_name(operation), ": the tensor is on ", buffer.device(),
                      " but this replica is on ", replica.device, "; move it there with to()");
  }
  const Region& region = *replica.region;
  const Purpose purpose{public_name(operation), &buffer};
  replica.call->meet(replica.rank, purpose, &mine, [&](std::span<void* const> offers) {
    Team& team = *region.team;
    std::vector<Array> buffers;
    Crossing all;
    bool is_graph_wanted = false;
    for (int rank = 0; rank < team.size(); ++rank) {
      const auto* offer = static_cast<Offer*>(offers[rank]);
      buffers.push_back(offer != nullptr
                            ? offer->buffer
                            : full_array(buffer.shape, 0, buffer.dtype, team.device(rank)));
      if (offer == nullptr) continue;
      all.count += offer->crossing.count;
      is_graph_wanted = is_graph_wanted || offer->wants_graph;
    }
    if (team.peers() != nullptr && reach == Reach::group) {
      const Numbers own{std::exchange(all.count, 0), is_graph_wanted ? 1 : 0};
      for (const Numbers& theirs : team.confer(purpose.str(), own, region.timeout)) {
        all.count += theirs[0];
        is_graph_wanted = is_graph_wanted || theirs[1] != 0;
      }
    }
    team.all_reduce(buffers, Overlap::no, region.timeout, reach);
    if (is_graph_wanted) all.joint = std::make_shared<Joint>(region);
    for (const int rank : region.ranks) static_cast<Offer*>(offers[rank])->crossing = all;
  });
  return mine.crossing;
}

/// The differentiable sum of `x` over the replicas, tagged shared. `count`, if given, is summed
/// too.
LOCKSTEP_ENTRY Var sum_over_replicas(const char* operation, const Var& x,
                                     std::int64_t* count = nullptr, Reach reach = Reach::group) {
  const DType summed_as = is_floating(x.dtype()) ? wide(x.dtype()) : DType::int64;
  Array sum = converted(x.array(), row_major_strides(x.shape()), summed_as);
  const Crossing crossing =
      sum_in_place(operation, sum, needs_graph({x}), count != nullptr ? *count : 0, reach);
  if (count != nullptr) *count = crossing.count;
  if (summed_as != x.dtype()) sum = converted(sum, sum.strides, x.dtype());
  Var result(std::move(sum));
  record_joint(operation, crossing.joint, result, {x}, {}, [=](Backward& backward) {
    backward.set(0, sum_over_replicas(operation, backward.grad(), nullptr, reach));
  });
  return result;
}

}  // namespace lockstep::detail
