#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "lockstep/tensor/tensor.hpp"

namespace lockstep {
namespace detail {

class SampleWeights;

/// Throws unless `list` has one dimension and is on the CPU.
void check_host_list(const char* operation, const char* name, const AnyTensor& list);

template <class To, class From>
std::vector<To> host_list(const char* operation, const char* name, const Tensor<From>& list) {
  check_host_list(operation, name, list);
  const std::vector<From> values = list.to_vector();
  return {values.begin(), values.end()};
}

}  // namespace detail

namespace data {

/// The options of `WeightedRandomSampler`.
struct WeightedRandomSamplerOptions {
  /// Whether an epoch may draw a sample again. Without it, each draw is among the samples left.
  bool replacement = true;
};

/// Makes a loader's epoch `num_samples` draws, in which sample `i` has a chance in proportion to
/// `weights[i]`. The draws follow from the loader's seed and the epoch, so they are the same with
/// any number of workers or processes, and after a resume. Copies share the weights.
///
///     Loader loader(images, {.batch_size = 64, .sampler = WeightedRandomSampler(weights, 50000)});
class WeightedRandomSampler {
 public:
  /// There is one weight for each sample of the data set. Each is finite and at least 0, and they
  /// need not sum to 1. `num_samples` counts the draws of all processes together.
  WeightedRandomSampler(std::vector<double> weights, std::int64_t num_samples,
                        const WeightedRandomSamplerOptions& options = {});
  /// Takes the weights as other numbers.
  template <class Number>
  WeightedRandomSampler(const std::vector<Number>& weights, std::int64_t num_samples,
                        const WeightedRandomSamplerOptions& options = {})
      : WeightedRandomSampler(std::vector<double>(weights.begin(), weights.end()), num_samples,
                              options) {}
  /// Takes the weights as a CPU tensor `[samples]`.
  template <class T>
  WeightedRandomSampler(const Tensor<T>& weights, std::int64_t num_samples,
                        const WeightedRandomSamplerOptions& options = {})
      : WeightedRandomSampler(
            detail::host_list<double>("WeightedRandomSampler", "weights", weights), num_samples,
            options) {}

  /// Returns `num_samples`.
  std::int64_t size() const;

 private:
  friend const std::shared_ptr<const detail::SampleWeights>& sample_weights_of(
      const WeightedRandomSampler& sampler) {
    return sampler.weights_;
  }

  std::shared_ptr<const detail::SampleWeights> weights_;
};

}  // namespace data
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/weighted_sampler-inl.hpp"
#endif
