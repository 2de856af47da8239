#pragma once

#include <cstdint>
#include <iostream>
#include <lockstep/lockstep.hpp>

// The names that the manual's snippets may use without declaring them. They are never linked.
namespace given {

namespace ls = lockstep;

struct Net {
  ls::nn::Linear<float> head{784, 10};
  LOCKSTEP_MODULE(head)

  ls::Tensor<float> forward(const ls::Tensor<float>& input) { return head(flatten(input, 1)); }
};

extern ls::DataParallel<Net> net;
extern ls::optim::SGD sgd;
extern ls::optim::CosineAnnealingLR schedule;
extern ls::data::TensorDataset<float, std::int64_t> dataset;
extern ls::data::Loader<decltype(dataset)> loader;
extern ls::Tensor<float> x;
extern ls::Tensor<std::int64_t> y;

}  // namespace given
