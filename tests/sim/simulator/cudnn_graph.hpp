#pragma once

#include <cudnn.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "machine.hpp"

namespace lockstep::sim {

/// What was set on a descriptor. cuDNN does not give all of it back.
struct Descriptor {
  cudnnBackendDescriptorType_t type{};
  cudnnBackendDescriptor_t handle = nullptr;
  std::map<cudnnBackendAttributeName_t, std::vector<std::byte>> values{};
  std::map<cudnnBackendAttributeName_t, std::vector<std::shared_ptr<const Descriptor>>> parts{};
  bool is_final = false;

  bool has(cudnnBackendAttributeName_t name) const { return values.contains(name); }
  bool is_set(cudnnBackendAttributeName_t name) const {
    return has(name) && list<char>(name)[0] != 0;
  }

  template <class T>
  std::vector<T> list(cudnnBackendAttributeName_t name) const {
    require(has(name), "attribute ", name, " was never set");
    const std::vector<std::byte>& bytes = values.at(name);
    std::vector<T> items(bytes.size() / sizeof(T));
    if (!items.empty()) std::memcpy(static_cast<void*>(items.data()), bytes.data(), bytes.size());
    return items;
  }

  const Descriptor& part(cudnnBackendAttributeName_t name) const {
    require(parts.contains(name), "attribute ", name, " was never set");
    return *parts.at(name).front();
  }
};

/// What cuDNN says of the engine that a plan uses, and the simulator then makes come true.
struct Engine {
  std::int64_t index = 0;
  int device = 0;
  std::size_t workspace_bytes = 0;
  bool uses_tensor_cores = false;
  bool rounds_to_tf32 = false;
  bool is_nondeterministic = false;
  bool keeps_nan = false;
  bool is_compiled_at_run_time = false;
};

/// Checks the memory in a variant pack against the tensors of a graph.
void check_graph(const Descriptor& graph, const Descriptor& pack, const Engine& engine);

/// The bytes of the graph's tensors in device memory, each once. Its workspace does not count.
std::int64_t traffic_of(const Descriptor& graph, const Descriptor& pack);

/// The tensors that are passed by value, by id. cuDNN reads them while the call is made.
using HostValues = std::map<std::int64_t, std::vector<double>>;
HostValues host_values(const Descriptor& graph, const Descriptor& pack);

void run_graph(const Descriptor& graph, const Descriptor& pack, const Engine& engine,
               const HostValues& by_value);

}  // namespace lockstep::sim
