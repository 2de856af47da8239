#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/autograd/var.hpp"

namespace lockstep::detail {

/// A copy of a function and its arguments, without their types.
class LOCKSTEP_VISIBLE KeptCall {
 public:
  virtual ~KeptCall() = default;

  virtual std::unique_ptr<KeptCall> copy() const = 0;
  /// Returns the handles of the tensors among the arguments.
  virtual std::vector<Var*> tensors() = 0;
  /// May change the function and its arguments, so each run takes a `copy`.
  virtual void run() = 0;
  virtual bool is_noexcept() const = 0;
  /// Returns the bytes of each part that is only integers, pointers and references, as `[&]` is.
  virtual std::vector<std::span<const std::byte>> plain_bytes() const = 0;
};

}  // namespace lockstep::detail
