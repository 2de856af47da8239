#pragma once

#include <string>

#include "lockstep/nn/rectifiers.hpp"

namespace lockstep::nn {

LOCKSTEP_INLINE std::string ELU::extra_repr() const { return detail::concat("alpha=", alpha); }

LOCKSTEP_INLINE std::string Softplus::extra_repr() const {
  return detail::concat("beta=", beta, ", threshold=", threshold);
}

LOCKSTEP_INLINE std::string GLU::extra_repr() const { return detail::concat("dim=", dim); }

}  // namespace lockstep::nn
