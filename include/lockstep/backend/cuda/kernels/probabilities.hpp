#pragma once

#include <cstdint>
#include <cstring>

#include "lockstep/backend/cuda/faults.hpp"
#include "lockstep/backend/cuda/launch.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail::cuda {

/// Reports a value outside [0, 1] as a fault, with the bits of a double in place of an index.
template <class T>
struct CheckProbabilitiesBody {
  const T* values;
  Index count;
  FaultSink faults;

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < count; i += threads_in_grid()) {
      if (values[i] >= 0 && values[i] <= 1) continue;
      const double value = values[i];
      std::int64_t bits = 0;
      memcpy(&bits, &value, sizeof bits);
      faults.accepts(bits, 0);
    }
  }
};

inline void check_probabilities(const Launcher& launcher, const View& x) {
  const FaultSink faults{launcher.gpu().signals(), launcher.gpu().mailbox(), probability_operation};
  with_floating(x.dtype, [&]<class T>() {
    launcher.for_each(x.numel(),
                      CheckProbabilitiesBody<Wide<T>>{x.as<Wide<T>>(), x.numel(), faults});
  });
}

}  // namespace lockstep::detail::cuda
