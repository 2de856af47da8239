#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include "lockstep/lockstep.hpp"

namespace lockstep::test::data_samples {

using Indices = std::vector<std::int64_t>;
using Batches = std::vector<Indices>;

/// Sample `i` is `read(i)`, by default `i` itself.
struct Numbers {
  std::int64_t count = 0;
  std::function<std::int64_t(std::int64_t)> read = std::identity();

  std::int64_t size() const { return count; }
  std::int64_t get(std::int64_t index) const { return read(index); }
};

inline Batches epoch_of(data::Loader<Numbers>& loader) {
  Batches batches;
  for (const Tensor<std::int64_t>& batch : loader) batches.push_back(batch.to_vector());
  return batches;
}

inline Batches first_epoch(const Numbers& dataset, const data::LoaderOptions& options) {
  data::Loader loader(dataset, options);
  return epoch_of(loader);
}

inline Indices joined(const Batches& batches) {
  Indices all;
  for (const Indices& batch : batches) all.insert(all.end(), batch.begin(), batch.end());
  return all;
}

inline Indices up_to(std::int64_t count) {
  Indices all(static_cast<std::size_t>(count));
  std::iota(all.begin(), all.end(), 0);
  return all;
}

/// A thousand times the index, plus a random number below a thousand.
inline std::int64_t with_noise(std::int64_t index) {
  return 1000 * index + static_cast<std::int64_t>(1000 * rand<double>({}).item());
}

}  // namespace lockstep::test::data_samples
