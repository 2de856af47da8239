#pragma once

#include <string>
#include <string_view>

#include "lockstep/autograd/tag.hpp"

namespace lockstep::detail {

inline std::string describe_tag(const Tag& tag) {
  switch (tag.kind) {
    case Tag::shared: return "the same on every replica";
    case Tag::rows: return concat("split into rows along dimension ", tag.dim);
    case Tag::local: return "local to one replica";
    case Tag::partial: return concat("one shard's part of a sum, from ", tag.cause);
    case Tag::mixed: break;
  }
  if (tag.summed_by != nullptr) {
    return concat("the result of ", tag.cause, " on one shard's part of a ", tag.summed_by);
  }
  return concat("the result of ", tag.cause, ", which mixed the rows of one shard");
}

/// For a partial or mixed tag: how to get the whole batch's value.
inline std::string cure_for(const Tag& tag) {
  if (tag.cure != nullptr) return tag.cure;
  const std::string_view cause = tag.cause;
  if (tag.kind == Tag::partial || tag.summed_by != nullptr) {
    return concat("use batch_sum(x, {", tag.dim, "}), or batch_sum on the shard's sum, first");
  }
  if (cause == "mean") return concat("use batch_mean(x, {", tag.dim, "}) in place of mean");
  return concat("apply ", cause, " to all_gather(x)");
}

[[noreturn]] inline void fail_split_dependent(const char* operation, const Tag& tag) {
  fail(operation, ": an argument is ", describe_tag(tag), ", so it depends on how the batch is ",
       "split; ", cure_for(tag), ", or say what is meant with along(d, t) or local(t)");
}

inline void refuse_mixed(const char* operation, const Tag& tag) {
  if (tag.kind == Tag::mixed) fail_split_dependent(operation, tag);
}

}  // namespace lockstep::detail
