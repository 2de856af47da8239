#pragma once

#include "lockstep/autograd/options.hpp"
#include "lockstep/autograd/var.hpp"

namespace lockstep::detail {

/// Adds the gradient of `y` to every leaf that it depends on. The gradients of replicated
/// parameters are summed over all replicas. `gradient` weights the elements of `y`, and may be
/// undefined.
void backward(const Var& y, const Var& gradient, const BackwardOptions& options);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/distributed/backward-inl.hpp"
#endif
