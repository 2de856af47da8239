#pragma once

#include <vector>

#include "lockstep/autograd/options.hpp"
#include "lockstep/autograd/var.hpp"

namespace lockstep::detail {

/// Returns the gradients of `y` with respect to `inputs`, and leaves the stored gradients alone.
/// `given` weights the elements of `y`, and may be undefined. Inside a replica this is a
/// collective.
std::vector<Var> grad(const Var& y, Vars inputs, const Var& given, const GradOptions& options);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/distributed/grad-inl.hpp"
#endif
