#pragma once

#include <cstdint>
#include <string>

#include "lockstep/parallel/check_trace.hpp"

// The likely cure for each kind of difference that `check_parallel` finds.
namespace lockstep::detail {

inline std::string cure_for(const Departure& departure) {
  const std::string& operation = departure.site.first;
  if (operation == "arange") {
    return "a range that x.size(0) sizes starts anew on each replica, so add batch_offset() to "
           "number the samples of the whole batch";
  }
  if (operation == "rand" || operation == "randn") {
    return concat(operation, "(shape) gives each replica numbers of its own, so draw with ",
                  operation, "_like(x) or ", operation, "_rows(x, tail_shape)");
  }
  if (operation.starts_with("rand") || operation.starts_with("dropout")) {
    return "a draw for a tensor that was made in the replica is that replica's own, so mark the "
           "tensor with whole(t) or along(d, t), and make equally many draws on every shard";
  }
  if (operation == "view") {
    return "whole(t) says that t is equal on all replicas, and along(d, t) that it holds their "
           "rows in order, so compute a value of the whole batch with batch_sum or batch_mean";
  }
  if (departure.sharding.kind == Sharding::mixed) {
    return "it combines only the rows of one shard, which whole(t) or local(t) then lets pass, so "
           "use batch_mean, batch_sum or all_gather";
  }
  return "it probably got a number that was read from the shard, such as x.size(0), numel() or "
         "item(), so use batch_size(), batch_offset(), batch_mean or batch_sum for that number";
}

/// Completes "It begins ...".
inline std::string describe_departure(const Departure& departure) {
  const auto& [operation, caller] = departure.site;
  return concat("at ", operation == "view" ? "whole, along or local" : operation, ", in module ",
                caller, ", whose value ", departure.difference);
}

inline std::string vector_cure(const std::string& name, std::int64_t dim) {
  return concat(name, " is a std::vector, so each replica gets only some of its entries; if each ",
                "entry holds the whole batch, as in a cache with a tensor for each layer, pass ",
                "along(", dim, ", vector)");
}

inline constexpr const char* control_flow_cure =
    "a loop or a branch probably depends on the shard, so base it on batch_size() or on a value of "
    "batch_sum";

inline constexpr const char* backward_cure =
    "the forward values agree, so the difference arises in backward; the derivative of a custom_op "
    "must treat each row by itself, and use a batch_size() that forward has read";

inline constexpr const char* host_cure =
    "the operations agree, so the difference arises on the host; compute a plain value from "
    "batch_sum or batch_size(), and give a std::vector one entry for each sample";

}  // namespace lockstep::detail
