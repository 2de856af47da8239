#pragma once

#include <string>
#include <string_view>

#include "lockstep/sharding/sharding.hpp"

namespace lockstep::detail {

inline std::string describe_sharding(const Sharding& sharding) {
  switch (sharding.kind) {
    case Sharding::replicate: return "the same on every replica";
    case Sharding::shard: return concat("split into rows along dimension ", sharding.dim);
    case Sharding::local: return "local to one replica";
    case Sharding::partial: return concat("one shard's part of a sum, from ", sharding.cause);
    case Sharding::mixed: break;
  }
  if (sharding.summed_by != nullptr) {
    return concat("the result of ", sharding.cause, " on one shard's part of a ",
                  sharding.summed_by);
  }
  return concat("the result of ", sharding.cause, ", which mixed the rows of one shard");
}

/// Returns advice on how to get the whole batch's value in place of a partial or mixed one.
inline std::string cure_for(const Sharding& sharding) {
  if (sharding.cure != nullptr) return sharding.cure;
  const std::string_view cause = sharding.cause;
  if (sharding.kind == Sharding::partial || sharding.summed_by != nullptr) {
    return concat("use batch_sum(x, {", sharding.dim, "}), or batch_sum on the shard's sum, first");
  }
  if (cause == "mean") return concat("use batch_mean(x, {", sharding.dim, "}) in place of mean");
  return concat("apply ", cause, " to all_gather(x)");
}

[[noreturn]] inline void fail_split_dependent(const char* operation, const Sharding& sharding) {
  fail(operation, ": an argument is ", describe_sharding(sharding),
       ", so it depends on how the batch is ", "split; ", cure_for(sharding),
       ", or say what is meant with along(d, t) or local(t)");
}

inline void refuse_mixed(const char* operation, const Sharding& sharding) {
  if (sharding.kind == Sharding::mixed) fail_split_dependent(operation, sharding);
}

}  // namespace lockstep::detail
