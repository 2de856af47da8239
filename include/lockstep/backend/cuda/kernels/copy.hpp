#pragma once

#include "lockstep/backend/cuda/kernels/runs.hpp"
#include "lockstep/backend/cuda/kernels/transpose.hpp"
#include "lockstep/core/scalar.hpp"

namespace lockstep::detail::cuda {

/// Copies between strided arrays and converts the elements, or fills an array with a constant. The
/// input's type is chosen at run time, so there is one kernel for each output type.
template <class To>
struct CopyBody {
  static constexpr int lanes = lanes_of<To>;

  Runs runs;
  To* out;
  Access out_access;
  const void* in = nullptr;  ///< If null, every element is `constant`.
  Access in_access{};
  DType in_type{};
  To constant{};

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < runs.packs(); i += threads_in_grid()) {
      const PackOffsets<2> at = runs.locate<2>(i);
      const auto read = [&](auto type) {
        using From = decltype(type);
        return converted<To>(
            load<lanes>(static_cast<const From*>(in) + at[1], at.count, in_access));
      };
      store(out + at[0], at.count, out_access,
            in != nullptr ? with_type(in_type, read) : repeated<lanes>(constant));
    }
  }
};

inline void fill(const Launcher& launcher, const View& out, Scalar value) {
  if (out.numel() == 0) return;
  with_element(out.dtype, [&]<class T>() {
    const Runs runs = packed_runs(lanes_of<T>, out.shape, {&out.strides});
    launcher.for_each(runs.packs(), CopyBody<T>{.runs = runs,
                                                .out = out.as<T>(),
                                                .out_access = runs.access(0, out),
                                                .constant = value.saturated(out.dtype).as<T>()});
  });
}

inline void copy(const Launcher& launcher, const View& out, const View& in) {
  if (out.numel() == 0 || try_transpose(launcher, out, in)) return;
  with_element(out.dtype, [&]<class T>() {
    const Runs runs = packed_runs(lanes_of<T>, out.shape, {&out.strides, &in.strides});
    launcher.for_each(runs.packs(), CopyBody<T>{runs, out.as<T>(), runs.access(0, out), in.data,
                                                runs.access(1, in), in.dtype});
  });
}

}  // namespace lockstep::detail::cuda
