#pragma once

#include "lockstep/backend/arguments.hpp"
#include "lockstep/core/modes.hpp"

// How an epilogue is shared between a vendor's kernel and our own.
namespace lockstep::detail::cuda {

inline bool may_use_tf32(DType dtype) { return dtype == DType::float32 && modes().allow_tf32; }

/// cuBLASLt's ReLU turns NaN into 0, and cuDNN's fast engines do not promise otherwise. So strict
/// arithmetic and the search for anomalies take our own.
inline Epilogue fusable_part(const Epilogue& epilogue, DType dtype) {
  const bool is_loose = may_use_tf32(dtype) || is_reduced_precision(dtype);
  return {epilogue.bias, epilogue.relu && is_loose && !modes().detect_anomaly};
}

inline Epilogue rest_after(const Epilogue& fused, const Epilogue& whole) {
  return {fused.bias != nullptr ? nullptr : whole.bias, whole.relu && !fused.relu};
}

}  // namespace lockstep::detail::cuda
