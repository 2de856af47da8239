#pragma once

#include <vector>

#include "lockstep/autograd/options.hpp"
#include "lockstep/autograd/primitives.hpp"

// The ways into the engine. Where the core is compiled ahead, a user's file need not read the rest.
#ifdef LOCKSTEP_LINKED_CORE
namespace lockstep::detail {

void backward(const Var& y, const Var& gradient, const BackwardOptions& options);
std::vector<Var> grad(const Var& y, Vars inputs, const Var& given, const GradOptions& options);

}  // namespace lockstep::detail
#else
#include "lockstep/distributed/grad.hpp"
#endif
