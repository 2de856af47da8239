#pragma once

#include <ostream>

#include "lockstep/tensor/tensor.hpp"

namespace lockstep {

/// The values, at the stream's precision, then the shape, type and device.
std::ostream& operator<<(std::ostream& out, const AnyTensor& tensor);

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/tensor/print-inl.hpp"
#endif
