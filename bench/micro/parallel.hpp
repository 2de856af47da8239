#pragma once

#include <cstdint>
#include <lockstep/lockstep.hpp>
#include <memory>
#include <set>

#include "micro/compare.hpp"

// Measures collectives, and the host's overhead on work so small that the devices' time is
// negligible.
namespace bench {

inline void measure_collectives(const std::vector<Device>& listed) {
  const std::set<Device> distinct(listed.begin(), listed.end());
  const std::vector<Device> devices(distinct.begin(), distinct.end());
  if (devices.size() < 2) return;
  for (const bool sums : {false, true}) {
    for (const std::int64_t kibibytes : {4, 1024, 65536}) {
      measure(concat(sums ? "all_reduce/" : "broadcast/", kibibytes, "KiB"), devices, "GB/s", "",
              [=] {
                const std::shared_ptr link =
                    backend_of(devices.front()).connect(devices, default_timeout);
                std::vector<Array> buffers;
                buffers.reserve(devices.size());
                for (const Device device : devices) {
                  buffers.push_back(full_array(kibibytes * 256, 0, DType::float32, device));
                }
                const Action collective = [=] {
                  const std::vector<View> views(buffers.begin(), buffers.end());
                  if (sums) return link->all_reduce(views, Overlap::no, default_timeout);
                  link->broadcast(views, 0, default_timeout);
                };
                return Trial{.ours = collective, .amount = 1024.0 * kibibytes};
              });
    }
  }
}

/// The least that a training step can be.
struct Scale {
  Parameter<float> factor{ones<float>({1})};
  LOCKSTEP_MODULE(factor)
};

using Wrapped = DataParallel<Scale>;

inline std::shared_ptr<Wrapped> wrapped(const std::vector<Device>& devices) {
  return std::make_shared<Wrapped>(Scale{}, DataParallelOptions{.devices = devices});
}

inline void measure_parallel(const std::vector<Device>& devices) {
  measure_collectives(devices);
  for (const bool gathers : {false, true}) {
    measure(gathers ? "scatter_and_gather/8MiB" : "scatter/8MiB", devices, "GB/s", "", [=] {
      const Action call = [=, net = wrapped(devices), x = zeros<float>({256, 8192})] {
        if (!gathers) return net->run([](Scale&, const Tensor<float>&) {}, x);
        net->run([](Scale&, const Tensor<float>& shard) { return shard; }, x);
      };
      return Trial{.ours = call, .amount = 8 << 20};
    });
  }
  measure("empty_parallel_step", devices, "", "", [=] {
    const auto net = wrapped(devices);
    const auto sgd = std::make_shared<optim::SGD>(net->parameters(), optim::SGDOptions{.lr = 0});
    return Trial{[=, x = ones<float>({static_cast<std::int64_t>(devices.size())})] {
      sgd->zero_grad();
      net->run([](Scale& m, const Tensor<float>& shard) { return batch_sum(shard * m.factor); }, x)
          .backward();
      sgd->step();
    }};
  });
  measure("small_operation/100_without_graph", {devices.front()}, "", "", [=] {
    return Trial{[x = ones<float>({8}, devices.front())] {
      for (int i = 0; i < 100; ++i) static_cast<void>(x + x);
    }};
  });
}

}  // namespace bench
