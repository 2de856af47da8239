#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/recomputation.hpp"
#include "lockstep/nn/recompute.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void run_and_drop(std::unique_ptr<KeptCall> call,
                                  const std::vector<Var*>& callers_handles,
                                  const std::function<void()>& first_run) {
  std::make_shared<Recomputation>(std::move(call))->run_first(callers_handles, first_run);
}

}  // namespace lockstep::detail
