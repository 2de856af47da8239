#pragma once

#include <cstdint>

#include "micro/compare.hpp"
#include "micro/vendor.hpp"

// Kernels that wait for memory, against the system's own copy of an array as large as theirs.
namespace bench {

/// Arrays too large for the caches.
struct Activations {
  static constexpr std::int64_t channels = 64;

  Device device;
  Shape shape{device.is_cuda() ? 1 << 20 : 1 << 17, channels};
  Array a = noise(shape, device);
  Array b = noise(shape, device);
  Array c = noise(shape, device);
  Array d = noise(shape, device);
  Array moments = full_array({1, 2 * channels + 1}, 1, DType::float32, device);
  Array statistics = full_array(2 * channels + 1, 1, DType::float32, device);
  Array sums = full_array(2 * channels, 1, DType::float32, device);
  Array steps = full_array({}, 0, DType::int64, device);

  Queue& queue() const { return a.queue(); }
  NormBackward norm() const {
    return {.grad = &a, .x = &b, .relu_output = &c, .statistics = &statistics};
  }
  void sum_to(const Shape& kept) const {
    queue().reduce(Reduce::sum, empty_array(kept, DType::float32, device), a);
  }
  void update(const UpdateRule& rule) const {
    const UpdateEntry entry{a.data,   b.data, nullptr, {c.data, d.data}, steps.as<std::int64_t>(),
                            a.numel()};
    queue().update(DType::float32, rule, {&entry, 1}, nullptr);
  }
};

inline void measure_bandwidth(Device device) {
  // `passes` counts the arrays that a kernel must read and write.
  const auto kernel = [device](const char* name, int passes, void (*run)(const Activations&)) {
    measure(name, {device}, "GB/s", "of_copy", [=] {
      const Activations on{.device = device};
      map_into<math::Abs>(on.d, on.d);  // Adam's squares.
      const auto bytes = static_cast<double>(extent_bytes(on.a));
      return Trial{[=] { run(on); }, vendor_copy(on.c, on.b), passes * bytes, 2 * bytes};
    });
  };
  kernel("relu", 2, [](auto& on) { map_into<math::Relu>(on.a, on.b); });
  kernel("tanh", 2, [](auto& on) { map_into<math::Tanh>(on.a, on.b); });
  kernel("add", 3, [](auto& on) { map_into<math::Add>(on.a, on.b, on.c); });
  kernel("sum/all", 1, [](auto& on) { on.sum_to({1, 1}); });
  kernel("sum/columns", 1, [](auto& on) { on.sum_to({1, on.channels}); });
  kernel("norm/moments", 1, [](auto& on) { on.queue().norm_moments(on.moments, 0, on.a); });
  kernel("norm/forward", 3, [](auto& on) {
    on.queue().norm_forward(on.a, on.statistics,
                            {.x = &on.b, .moments = &on.moments, .residual = &on.c, .relu = true});
  });
  kernel("norm/backward_sums", 3,
         [](auto& on) { on.queue().norm_backward_sums(on.sums, nullptr, nullptr, on.norm()); });
  kernel("norm/backward", 4,
         [](auto& on) { on.queue().norm_backward(on.d, nullptr, &on.sums, on.norm()); });
  kernel("update/sgd", 5, [](auto& on) { on.update({.lr = 1e-3, .momentum = 0.9}); });
  kernel("update/adam", 7, [](auto& on) {
    on.update(
        {.kernel = UpdateKernel::adam, .lr = 1e-3, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8});
  });
}

}  // namespace bench
