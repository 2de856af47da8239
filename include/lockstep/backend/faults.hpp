#pragma once

#include <cstdint>

#include "lockstep/core/error.hpp"

// The errors for faults, which are bad indices or labels that a kernel finds. Both back ends throw
// them from here, so that their messages are the same.
namespace lockstep::detail {

[[noreturn]] inline void fail_index(const char* operation, std::int64_t index, std::int64_t size) {
  fail(operation, ": index ", index, " is out of range for a dimension of size ", size,
       "; indices must be in [0, ", size, ")");
}

[[noreturn]] inline void fail_label(std::int64_t label, std::int64_t classes) {
  fail("cross_entropy: label ", label, " is out of range for ", classes,
       " classes; labels must be in [0, ", classes, "), or equal ignore_index");
}

[[noreturn]] inline void fail_probability(double value) {
  fail("binary_cross_entropy: ", value, " is not a probability; the input and the target must be ",
       "in [0, 1], and logits go to binary_cross_entropy_with_logits");
}

}  // namespace lockstep::detail
