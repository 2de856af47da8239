// expect: cast<std::int64_t>(x)
#include "lockstep/ops/classification.hpp"

namespace ls = lockstep;

auto loss(const ls::Tensor<float>& logits, const ls::Tensor<std::uint8_t>& labels) {
  return cross_entropy(logits, labels);
}
