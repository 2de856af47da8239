#pragma once

#include <string>
#include <string_view>

#include "lockstep/core/warning.hpp"
#include "lockstep/sharding/errors.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::string describe_sharding(const Sharding& sharding) {
  const std::string source = *sharding.cause != '\0' ? concat(", from ", sharding.cause) : "";
  switch (sharding.kind) {
    case Sharding::replicate: return "the same on every replica" + source;
    case Sharding::constant: return "made inside the replica" + source;
    case Sharding::sample: return "one sample's" + source;
    case Sharding::local: return "local to one replica" + source;
    case Sharding::shard:
      return concat(
          "split into rows along dimension ", sharding.dim,
          sharding.stretches > 1 ? concat(", in ", sharding.stretches, " stretches") : "");
    case Sharding::partial: return "one shard's part of a sum" + source;
    case Sharding::mixed: break;
  }
  if (sharding.summed_by != nullptr) {
    return concat("the result of ", sharding.cause, " on one shard's part of a sum, from ",
                  sharding.summed_by);
  }
  return concat("the result of ", sharding.cause, ", which mixed the rows of one shard");
}

LOCKSTEP_INLINE std::string cure_for(const Sharding& sharding) {
  if (sharding.cure != nullptr) return sharding.cure;
  if (sharding.kind == Sharding::sample) {
    return "stack all the samples to get rows, or add up a term for each and call batch_sum; "
           "if each of the vector's tensors holds the whole batch, pass along(d, vector)";
  }
  if (sharding.kind == Sharding::local) {
    return "write along(d, t) if it holds this replica's rows along d, batch_sum(t, {}) if it is "
           "this replica's part of a sum, or whole(t) if it is equal everywhere";
  }
  if (sharding.kind == Sharding::partial) {
    return "complete the sum with batch_sum(t, {}); for a mean use batch_mean, or divide the "
           "sum by batch_size() and not by x.size(0)";
  }
  if (sharding.summed_by != nullptr) {
    return concat("complete the sum with batch_sum(t, {}) before ", sharding.cause);
  }
  if (std::string_view(sharding.cause) == "mean") {
    return concat("use batch_mean in place of mean, as batch_mean(x) or batch_mean(x, {",
                  sharding.dim, "})");
  }
  return concat("apply ", sharding.cause, " to all_gather(x), and where the result has the ",
                "batch's rows, take this replica's with own_rows");
}

LOCKSTEP_INLINE std::string describe_split_dependence(const Sharding& sharding) {
  return concat(describe_sharding(sharding), ", so it depends on how the batch is split; ",
                cure_for(sharding),
                ". If that dependence is meant, say so with along(d, t) or local(t)");
}

LOCKSTEP_INLINE void fail_split_dependent(const char* operation, TensorSpec x) {
  fail(operation, ": an argument of shape ", x.shape(), " is ",
       describe_split_dependence(x.sharding()));
}

LOCKSTEP_INLINE void warn_of_operand(const char* operation, const Sharding& sharding,
                                     const char* problem) {
  warn_once(concat(operation, ": a tensor that is ", describe_sharding(sharding), ", ", problem));
}

LOCKSTEP_INLINE void warn_if_averaging_samples(const char* operation, const Sharding& sharding) {
  if (sharding.kind == Sharding::partial && sharding.is_inferred) {
    warn_of_operand(operation, sharding,
                    "is averaged over the replicas, whose number depends on the split; use "
                    "batch_sum, or write local(t) if that is meant");
  }
  if (sharding.kind != Sharding::sample) return;
  warn_of_operand(operation, sharding,
                  "is averaged with a sample of each other replica; stack all the samples first, "
                  "give a loss Reduction::sum and call batch_sum after the loop, or write "
                  "local(t) if that is meant");
}

LOCKSTEP_INLINE void refuse_mixed(const char* operation, const Sharding& sharding) {
  if (sharding.kind != Sharding::mixed) return;
  const std::string message =
      concat(operation, ": an argument is ", describe_split_dependence(sharding));
  if (!sharding.is_inferred) fail(message);
  warn_once(message);
}

}  // namespace lockstep::detail
