// The few functions of the driver API that the library looks up. Each GPU has one context.

#include <cuda.h>

#include <array>
#include <map>
#include <string_view>

#include "runtime.hpp"

using namespace lockstep::sim;

struct CUctx_st {};

namespace {

std::array<CUctx_st, max_gpus> contexts;

template <class Body>
CUresult driver_call(const char* function, const Body& body) {
  return vendor_call(function, CUDA_ERROR_UNKNOWN, body);
}

CUresult get_device(CUdevice* device, int index) {
  return driver_call("cuDeviceGet", [&] {
    require(index >= 0 && index < gpu_count(), "there is no device ", index);
    *device = index;
  });
}

CUresult retain_context(CUcontext* context, CUdevice device) {
  return driver_call("cuDevicePrimaryCtxRetain", [&] {
    machine().gpus.at(device).has_context = true;
    *context = &contexts.at(device);
  });
}

CUresult get_state(CUdevice device, unsigned* flags, int* active) {
  return driver_call("cuDevicePrimaryCtxGetState", [&] {
    *flags = 0;
    *active = machine().gpus.at(device).has_context ? 1 : 0;
  });
}

// These two frame every other call, and touch only the thread's own state, so they take no lock.

CUresult get_current(CUcontext* context) {
  *context = bound_device() == no_device ? nullptr : &contexts.at(bound_device());
  return CUDA_SUCCESS;
}

CUresult set_current(CUcontext context) {
  bound_device() = context == nullptr ? no_device : static_cast<int>(context - contexts.data());
  return CUDA_SUCCESS;
}

template <class Signature>
void* entry(Signature* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*status*/) {
  return discovery_call(__func__, [&] {
    const std::map<std::string_view, void*> entries{
        {"cuDeviceGet", entry<decltype(cuDeviceGet)>(get_device)},
        {"cuDevicePrimaryCtxRetain", entry<decltype(cuDevicePrimaryCtxRetain)>(retain_context)},
        {"cuDevicePrimaryCtxGetState", entry<decltype(cuDevicePrimaryCtxGetState)>(get_state)},
        {"cuCtxGetCurrent", entry<decltype(cuCtxGetCurrent)>(get_current)},
        {"cuCtxSetCurrent", entry<decltype(cuCtxSetCurrent)>(set_current)}};
    require(entries.contains(name), name, " is not simulated");
    *function = entries.at(name);
  });
}
