#pragma once

#include "lockstep/backend/arguments.hpp"
#include "lockstep/core/modes.hpp"

// Divides an epilogue (a bias and a ReLU) between the cuBLASLt or cuDNN kernel, which fuses what it
// can, and our own `apply_epilogue`, which does the rest.
namespace lockstep::detail::cuda {

inline bool may_use_tf32(DType dtype) { return dtype == DType::float32 && modes().allow_tf32; }

/// Returns the part of an epilogue that cuBLASLt or cuDNN may fuse. cuBLASLt's ReLU turns NaN into
/// 0, and cuDNN's fast engines do not promise to keep it. So the ReLU is fused only with TF32 or
/// bfloat16, and never while anomaly detection is on. In float16 a NaN is the usual sign of an
/// overflow, which must show.
inline Epilogue fusable_part(const Epilogue& epilogue, DType dtype) {
  const bool is_loose = may_use_tf32(dtype) || dtype == DType::bfloat16;
  return {epilogue.bias, epilogue.relu && is_loose && !modes().detect_anomaly};
}

/// Returns the part of `whole` that is left to do after `fused`.
inline Epilogue rest_after(const Epilogue& fused, const Epilogue& whole) {
  return {fused.bias != nullptr ? nullptr : whole.bias, whole.relu && !fused.relu};
}

}  // namespace lockstep::detail::cuda
