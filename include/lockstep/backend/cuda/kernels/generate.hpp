#pragma once

#include <cstdint>
#include <type_traits>

#include "lockstep/backend/cuda/kernels/pack.hpp"
#include "lockstep/backend/math/random.hpp"
#include "lockstep/core/scalar.hpp"

// Kernels that compute each element from its index alone: arithmetic sequences and random numbers.
namespace lockstep::detail::cuda {

template <class Number>
struct SequenceBody {
  void* out;
  DType dtype;
  Index count;
  Number start;
  Number step;

  __device__ void operator()() const {
    // Integers are summed as unsigned, so that a step across the whole range of int64_t wraps to
    // the right value.
    using Sum = std::conditional_t<std::is_integral_v<Number>, std::uint64_t, Number>;
    for (Index i = thread_in_grid(); i < count; i += threads_in_grid()) {
      store_as(dtype, out, i, Number(Sum(start) + Sum(i) * Sum(step)));
    }
  }
};

inline void sequence(const Launcher& launcher, const View& out, Scalar start, Scalar step) {
  const auto run = [&]<class Number>(Number first, Number gap) {
    launcher.for_each(out.numel(),
                      SequenceBody<Number>{out.data, out.dtype, out.numel(), first, gap});
  };
  if (is_floating(out.dtype)) {
    run(start.as<double>(), step.as<double>());
  } else {
    run(start.as<std::int64_t>(), step.as<std::int64_t>());
  }
}

template <class T>
struct RandomBody {
  T* out;
  Index count;
  Draw draw;

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < count; i += threads_in_grid()) {
      out[i] = math::random_element<T>(draw, i);
    }
  }
};

inline void random(const Launcher& launcher, const View& out, const Draw& draw) {
  with_floating(out.dtype, [&]<class T>() {
    launcher.for_each(out.numel(), RandomBody<T>{out.as<T>(), out.numel(), draw});
  });
}

}  // namespace lockstep::detail::cuda
