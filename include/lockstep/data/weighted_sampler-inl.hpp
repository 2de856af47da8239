#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/data/sample_weights.hpp"
#include "lockstep/data/weighted_sampler.hpp"

namespace lockstep {

LOCKSTEP_INLINE void detail::check_host_list(const char* operation, const char* name,
                                             const AnyTensor& list) {
  if (list.dim() != 1) {
    fail<ShapeError>(operation, ": the ", name, " have shape ", list.shape(),
                     "; flatten them to one dimension");
  }
  if (!list.device().is_cpu()) {
    fail<DeviceError>(operation, ": the ", name, " are on ", list.device(),
                      "; move them with .to(\"cpu\")");
  }
}

LOCKSTEP_INLINE data::WeightedRandomSampler::WeightedRandomSampler(
    std::vector<double> weights, std::int64_t num_samples,
    const WeightedRandomSamplerOptions& options)
    : weights_(std::make_shared<const detail::SampleWeights>(std::move(weights), num_samples,
                                                             options.replacement)) {}

LOCKSTEP_INLINE std::int64_t data::WeightedRandomSampler::size() const { return weights_->draws(); }

}  // namespace lockstep
