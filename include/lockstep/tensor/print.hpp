#pragma once

#include <ostream>

#include "lockstep/tensor/tensor.hpp"

namespace lockstep {

/// Prints the values with the stream's precision, and then the shape, element type and device.
std::ostream& operator<<(std::ostream& out, const AnyTensor& tensor);

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/tensor/print-inl.hpp"
#endif
