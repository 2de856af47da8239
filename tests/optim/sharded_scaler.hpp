#pragma once

#include <doctest.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/lockstep.hpp"

// A `GradScaler` with a sharded optimizer. In a process group, every process runs this.
namespace lockstep::test::sharded_scaler {

struct Model {
  Parameter<float16> w;
  LOCKSTEP_MODULE(w)
  Tensor<float> forward(const Tensor<float16>& x) const { return batch_sum(cast<float>(-w * x)); }
};

inline void check_all(const Tensor<float>& got, float expected) {
  CHECK(got.to_vector() == std::vector(got.numel(), expected));
}

/// Takes four steps of two backward passes each. The second overflows in the last element alone.
/// Each step resumes from the last one's file, on `others` and on the options' devices in turn.
inline void check_steps(std::int64_t size, const DataParallelOptions& options,
                        const std::vector<Device>& others, const std::string& path) {
  const bool is_last = options.group.rank() + 1 == options.group.size();
  // The momentum is -1, -1, -1.5 and -1.75, and the weight moves by an eighth of it.
  const float weights[] = {0.125, 0.125, 0.3125, 0.53125};
  const float scales[] = {64, 32, 32, 64};
  for (int step = 0; step < 4; ++step) {
    INFO("step ", step, " of size ", size);
    DataParallelOptions own = options;
    if (step % 2 == 0) own.devices = others;
    DataParallel net(Model{zeros<float16>({size})}, own);
    optim::SGD sgd(net.parameters(), {.lr = 0.125, .momentum = 0.5, .sharded = true});
    optim::GradScaler scaler({.init_scale = 64, .growth_interval = 2});
    if (step > 0) load_checkpoint(path, net, sgd, scaler);
    const auto scale = static_cast<float>(scaler.get_scale());
    for (int pass = 0; pass < 2; ++pass) {
      Tensor<float16> x = full<float16>({4, size}, is_last ? 0.25 : 0);
      if (step == 1 && pass == 0 && is_last) select(select(x, 0, 0), 0, size - 1).fill_(2048);
      scaler.scale(net(x)).backward();
    }
    if (step == 0 && is_last) check_all(*net.module().w.grad(), -2 * scale);
    scaler.unscale_(sgd);
    if (step == 2 && is_last) check_all(*net.module().w.grad(), -2);
    clip_grad_value(net.parameters(), 1);
    scaler.step(sgd);
    scaler.update();
    CHECK(scaler.get_scale() == scales[step]);
    for (std::size_t rank = 0; rank < own.devices.size(); ++rank) {
      check_all(cast<float>(net.replica(rank).w.detach()), weights[step]);
    }
    save_checkpoint(path, net, sgd, scaler);
  }
}

/// The first device owns all of 3 elements, and every device owns some of 255.
inline void check_steps(const DataParallelOptions& options, const std::vector<Device>& others,
                        const std::string& path) {
  check_steps(3, options, others, path);
  check_steps(255, options, others, path);
}

}  // namespace lockstep::test::sharded_scaler
