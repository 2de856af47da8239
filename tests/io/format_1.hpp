#pragma once

#include <cstdint>
#include <string>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/nn/module.hpp"
#include "lockstep/optim/adam.hpp"
#include "lockstep/optim/schedules.hpp"
#include "lockstep/optim/sgd.hpp"
#include "lockstep/tensor/creation.hpp"

namespace lockstep::test {

/// The run that `format_1.safetensors` holds. That file must load for ever, so never write it anew:
/// it was saved after manual_seed(42), three draws and two calls of `step`, with epoch 3 and the
/// note "déjà \"vu\"".
struct Format1Run {
  struct Net {
    Parameter<float> weight;
    Parameter<bfloat16> narrow;
    Buffer<std::int64_t> count;
    LOCKSTEP_MODULE(weight, narrow, count)
  };

  explicit Format1Run(Device device = {})
      : net{tensor<float>({1, 2}, device), full<bfloat16>({1}, 1, device),
            zeros<std::int64_t>({}, device)} {}

  /// Every gradient is 1.
  void step() {
    net.zero_grad();
    net.weight.backward(ones_like(net.weight));
    net.narrow.backward(ones_like(net.narrow));
    adam.step();
    sgd.step();
    schedule.step();
    net.count.add_(1);
  }

  void load(const std::string& path) {
    load_checkpoint(path, net, adam, sgd, schedule, named("epoch", epoch), note);
  }

  Net net;
  optim::Adam adam{{net.weight}, {.lr = 1, .betas = {0.5, 0.75}, .eps = 0}};
  optim::SGD sgd{{net.narrow}, {.lr = 0x1p-12, .momentum = 0.5}};
  optim::StepLR schedule{adam, {.step_size = 1, .gamma = 0.5}};
  int epoch = 0;
  std::string note;
};

}  // namespace lockstep::test
