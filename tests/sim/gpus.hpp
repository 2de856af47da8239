#pragma once

#include <chrono>
#include <functional>
#include <initializer_list>
#include <memory>
#include <thread>
#include <vector>

#include "backend/arrays.hpp"
#include "sim/simulator/control.hpp"

// The simulator's own tests name their GPUs, of which they expect four.
namespace lockstep::test {

inline Device gpu(int index) { return {DeviceKind::cuda, index}; }

inline std::vector<Device> gpus(std::initializer_list<int> indices) {
  std::vector<Device> list;
  for (const int index : indices) list.push_back(gpu(index));
  return list;
}

inline detail::Array floats(std::int64_t count, double value, Device device) {
  return detail::full_array(count, value, DType::float32, device);
}

inline bool holds(const detail::Array& array, float value) {
  std::vector<float> values(array.numel());
  array.queue().download(values.data(), array.data, values.size() * sizeof(float));
  return values == std::vector<float>(values.size(), value);
}

/// Whether another thread makes `condition` true within half a minute.
inline bool eventually(const std::function<bool()>& condition) {
  const auto deadline = detail::deadline_after(Seconds(30));
  while (!condition() && detail::Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return condition();
}

/// A communicator, and a buffer on each of its GPUs.
struct Ring {
  std::vector<Device> members;
  Seconds timeout = detail::default_timeout;
  std::unique_ptr<detail::Communicator> communicator =
      detail::backend_of(members[0]).connect(members, timeout);
  std::vector<detail::Array> buffers{};

  void all_reduce(double value, detail::Overlap overlap = detail::Overlap::no) {
    buffers.clear();
    for (const Device member : members) buffers.push_back(floats(5, value, member));
    const std::vector<detail::View> views(buffers.begin(), buffers.end());
    communicator->all_reduce(views, overlap, timeout);
  }
};

}  // namespace lockstep::test
