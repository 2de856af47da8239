#pragma once

#include <cstdint>

#include "lockstep/core/error.hpp"

// The errors for what a kernel finds, worded once so that every back end says the same.
namespace lockstep::detail {

[[noreturn]] inline void fail_index(const char* operation, std::int64_t index, std::int64_t size) {
  fail(operation, ": index ", index, " is out of range for a dimension of size ", size,
       "; indices must be in [0, ", size, ")");
}

[[noreturn]] inline void fail_label(std::int64_t label, std::int64_t classes) {
  fail("cross_entropy: label ", label, " is out of range for ", classes,
       " classes; labels must be in [0, ", classes, "), or equal ignore_index");
}

}  // namespace lockstep::detail
