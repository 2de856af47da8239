#pragma once

#include "lockstep/backend/cpu/widened.hpp"
#include "lockstep/backend/faults.hpp"

namespace lockstep::detail::cpu {

inline void check_probabilities(const View& x) {
  with_wide(x.dtype, [&]<class T>() {
    const T* values = x.as<T>();
    for (Index i = 0, count = x.numel(); i < count; ++i) {
      if (!(values[i] >= 0 && values[i] <= 1)) fail_probability(values[i]);
    }
  });
}

}  // namespace lockstep::detail::cpu
