#pragma once

#include <cstdint>
#include <type_traits>

#include "lockstep/core/dtype.hpp"

namespace lockstep::detail::math {

/// The type in which a scan over T keeps its running value. Integers are unsigned, so that they
/// wrap around as in PyTorch.
template <class T>
using ScanState = std::conditional_t<Floating<T>, double, std::uint64_t>;

/// Calls `visit.template operator()<T>()` for one of the three types that `Kernels::scan` takes.
template <class Visitor>
void with_scan_type(DType dtype, const Visitor& visit) {
  if (dtype == DType::float32) return visit.template operator()<float>();
  if (dtype == DType::float64) return visit.template operator()<double>();
  visit.template operator()<std::int64_t>();
}

}  // namespace lockstep::detail::math
