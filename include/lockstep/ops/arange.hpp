#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "lockstep/ops/operands.hpp"

namespace lockstep {
namespace detail {

inline Var arange(Scalar start, Scalar end, Scalar step, bool is_integral, DType dtype,
                  Device device) {
  // Integer bounds are subtracted as integers if that cannot overflow. The count is then exact even
  // for bounds that a double cannot hold.
  const auto first = start.as<double>();
  const auto last = end.as<double>();
  const double distance =
      is_integral && std::fabs(last - first) < 0x1p62
          ? static_cast<double>(end.as<std::int64_t>() - start.as<std::int64_t>())
          : last - first;
  const double count = std::ceil(distance / step.as<double>());
  if (!(distance / step.as<double>() >= 0 && count < 0x1p59)) {
    fail<ShapeError>("arange: steps of ", step.as<double>(), " do not lead from ", first, " to ",
                     last, "; give finite bounds, and a step with the sign of their difference");
  }
  const Array values = empty_array(static_cast<std::int64_t>(count), dtype, device);
  values.queue().sequence(values, start, step);
  const Scalar numbers[] = {start, step};
  return observed("arange", Var(values, filled_sharding("arange", values.shape, numbers, false)));
}

/// The element type of a range is `T` if that is given. Otherwise it is std::int64_t if all
/// arguments are integers, and float if not, as in PyTorch.
template <class T, class... Numbers>
using RangeOf =
    std::conditional_t<!std::is_void_v<T>, T,
                       std::conditional_t<(std::integral<Numbers> && ...), std::int64_t, float>>;

}  // namespace detail

/// Returns `start`, `start + step` and so on, up to but not including `end`. By default `start` is
/// 0 and `step` is 1. Unless `T` is given, it is `std::int64_t` if all arguments are integers, and
/// float if not. Sharding rule: constant. So `arange(x.size(0))` counts from 0 on every replica,
/// and `own_rows(arange(batch_size()))` gives the positions in the whole batch.
template <class T = void, Number Start, Number End, Number Step>
Tensor<detail::RangeOf<T, Start, End, Step>> arange(Start start, End end, Step step,
                                                    Device device = detail::default_device()) {
  using Result = detail::RangeOf<T, Start, End, Step>;
  using Natural = detail::RangeOf<void, Start, End, Step>;
  detail::require_numbers<Result>();
  detail::require_compatible_with<Result, Natural>();
  return detail::typed<Result>(
      detail::arange(start, end, step, std::integral<Natural>, detail::dtype_of<Result>, device));
}

template <class T = void, Number Start, Number End>
Tensor<detail::RangeOf<T, Start, End>> arange(Start start, End end,
                                              Device device = detail::default_device()) {
  return arange<T>(start, end, 1, device);
}

template <class T = void, Number End>
Tensor<detail::RangeOf<T, End>> arange(End end, Device device = detail::default_device()) {
  return arange<T>(0, end, 1, device);
}

}  // namespace lockstep
