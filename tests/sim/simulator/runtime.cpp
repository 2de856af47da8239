// The CUDA runtime's devices, errors, streams and events.

#include "runtime.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "card.hpp"
#include "fibers.hpp"
#include "memory.hpp"
#include "streams.hpp"

using namespace lockstep::sim;

struct CUevent_st {
  int device = 0;
  bool is_timed = false;
  bool is_recorded = false;
  bool is_reset = false;  ///< With its device.
  Point point{};
  Date date;
  int polls = 0;
};

namespace {

auto& events() { return immortal<std::map<cudaEvent_t, std::unique_ptr<CUevent_st>>>(); }

CUevent_st& event_of(cudaEvent_t handle) {
  require(events().contains(handle), "the event does not exist");
  require(!handle->is_reset, "the event was destroyed by cudaDeviceReset");
  return *handle;
}

bool exists(int device) { return device >= 0 && device < gpu_count(); }

cudaDeviceProp properties() {
  cudaDeviceProp gpu{};
  ("Simulated " + std::string(card().product)).copy(gpu.name, sizeof gpu.name - 1);
  gpu.major = card().major;
  gpu.minor = card().minor;
  gpu.totalGlobalMem = gpu_capacity;
  gpu.multiProcessorCount = reported_multiprocessors();
  gpu.maxThreadsPerBlock = max_block_threads;
  gpu.maxThreadsPerMultiProcessor = card().threads_per_multiprocessor;
  gpu.sharedMemPerBlock = max_shared_bytes;
  gpu.warpSize = 32;
  return gpu;
}

}  // namespace

cudaError_t cudaGetLastError() { return std::exchange(last_error(), cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error(); }

const char* cudaGetErrorName(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation: return "cudaErrorMemoryAllocation";
    case cudaErrorNoDevice: return "cudaErrorNoDevice";
    case cudaErrorInvalidDevice: return "cudaErrorInvalidDevice";
    default: return "cudaErrorUnknown";
  }
}

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    default: return "simulated failure";
  }
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return discovery_call(__func__, [&] { *count = gpu_count(); });
}

cudaError_t cudaGetDevice(int* device) {
  return discovery_call(__func__, [&] { *device = std::max(bound_device(), 0); });
}

cudaError_t cudaSetDevice(int device) {
  return discovery_call(__func__, [&] {
    if (!exists(device)) return cudaErrorInvalidDevice;
    bound_device() = device;
    machine().gpus[device].has_context = true;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int device) {
  return discovery_call(__func__, [&] {
    require(exists(device), "there is no device ", device);
    *card = properties();
    card->uuid.bytes[0] = static_cast<char>(machine().installed_as[device]);
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return discovery_call(__func__, [&] {
    require(exists(device), "there is no device ", device);
    const cudaDeviceProp card = properties();
    switch (attribute) {
      case cudaDevAttrMultiProcessorCount: *value = card.multiProcessorCount; break;
      case cudaDevAttrMaxThreadsPerMultiProcessor: *value = card.maxThreadsPerMultiProcessor; break;
      case cudaDevAttrComputeCapabilityMajor: *value = card.major; break;
      case cudaDevAttrComputeCapabilityMinor: *value = card.minor; break;
      default: violate("attribute ", attribute, " is not simulated");
    }
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return discovery_call(__func__, [&] {
    require(exists(device) && exists(peer), "there is no device ", device, " or ", peer);
    *can = device != peer && device / 2 == peer / 2;  // Linked in pairs, so both answers occur.
  });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return runtime_call(__func__, [&] {
    const int device = current_device();
    require(flags == 0 && exists(peer) && device != peer && device / 2 == peer / 2, "device ",
            device, " cannot reach device ", peer);
    require_no_half_issued_collective(device);
    const bool is_new = immortal<std::set<std::pair<int, int>>>().emplace(device, peer).second;
    return is_new ? cudaSuccess : cudaErrorPeerAccessAlreadyEnabled;
  });
}

cudaError_t cudaDeviceSynchronize() {
  return runtime_call(__func__, [] {
    ++machine().counters.device_synchronizations;
    require_no_half_issued_collective(current_device());
    wait_for_device(current_device());
  });
}

// Of all that a reset destroys, only the events are simulated.
cudaError_t cudaDeviceReset() {
  return runtime_call(__func__, [] {
    const int device = current_device();
    wait_for_device(device);
    for (const auto& [handle, event] : events()) {
      if (event->device == device) event->is_reset = true;
    }
    machine().gpus.at(device).has_context = false;
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return runtime_call(__func__, [&] {
    require(flags == cudaStreamNonBlocking, "a blocking stream waits for the user's default one");
    *stream = create_stream(current_device());
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call(__func__, [&] { destroy_stream(stream); });
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return runtime_call(__func__, [&] {
    Stream& stream = stream_of(handle);
    return poll(stream.end(), stream.polls) ? cudaSuccess : cudaErrorNotReady;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call(__func__, [&] { wait_for(stream_of(stream).end()); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return runtime_call(__func__, [&] {
    enqueue(stream_of(stream), {.name = "wait", .after = event_of(event).point});
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned flags) {
  return runtime_call(__func__, [&] {
    auto event = std::make_unique<CUevent_st>();
    event->device = current_device();
    event->is_timed = (flags & cudaEventDisableTiming) == 0;
    ++machine().gpus[event->device].events;
    *handle = event.get();
    events()[*handle] = std::move(event);
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call(__func__, [&] {
    --machine().gpus[event_of(event).device].events;
    events().erase(event);
  });
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    CUevent_st& event = event_of(handle);
    event.point = stream_on(event.device, stream).end();
    if (event.is_timed) event.date = date_of_end(*event.point.stream);
    event.is_recorded = true;
    event.polls = 0;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
  return runtime_call(__func__, [&] {
    CUevent_st& event = event_of(handle);
    return poll(event.point, event.polls) ? cudaSuccess : cudaErrorNotReady;
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return runtime_call(__func__, [&] {
    for (const CUevent_st* event : {&event_of(start), &event_of(end)}) {
      require(event->is_timed && event->is_recorded && event->device == start->device,
              "both events must be timed, recorded, and on one device");
      if (!event->point.is_reached()) return cudaErrorNotReady;
    }
    *milliseconds = std::chrono::duration<float, std::milli>(*end->date - *start->date).count();
    return cudaSuccess;
  });
}
