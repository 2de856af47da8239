#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include "lockstep/backend/cuda/heartbeat.hpp"
#include "lockstep/backend/cuda/process.hpp"
#include "lockstep/backend/cuda/status.hpp"

namespace lockstep::detail::cuda {

/// The few functions of the driver API that we need. They are looked up at run time and not linked,
/// so that a program also starts on a machine without the driver's library.
class Driver {
 public:
  static const Driver& instance() {
    static const Driver driver;
    return driver;
  }

  /// Returns the context that the runtime API uses for a device, and creates it if need be. We keep
  /// our reference to it until the process ends.
  CUcontext primary_context(int index) const {
    CUdevice device = 0;
    CUcontext context = nullptr;
    check_driver(device_get_(&device, index), "cuDeviceGet");
    check_driver(retain_(&context, device), "cuDevicePrimaryCtxRetain");
    return context;
  }

  /// Returns false after `cudaDeviceReset`, which destroys the device's streams and events.
  bool is_active(int index) const {
    CUdevice device = 0;
    unsigned flags = 0;
    int active = 0;
    check_driver(device_get_(&device, index), "cuDeviceGet");
    check_driver(get_state_(device, &flags, &active), "cuDevicePrimaryCtxGetState");
    return active != 0;
  }

  CUcontext current_context() const {
    CUcontext context = nullptr;
    check_driver(get_current_(&context), "cuCtxGetCurrent");
    return context;
  }

  void make_current(CUcontext context) const {
    check_driver(set_current_(context), "cuCtxSetCurrent");
  }
  void restore(CUcontext context) const noexcept { static_cast<void>(set_current_(context)); }

 private:
  /// The cast is safe: an error that both APIs have has the same number in both.
  static void check_driver(CUresult status, const char* call) {
    check(static_cast<cudaError_t>(status), call);
  }

  template <class Function>
  static Function* find(const char* name) {
    void* address = nullptr;
#if CUDART_VERSION >= 12050
    check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr),
          name);
#else
    check(cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, nullptr), name);
#endif
    if (address == nullptr) fail<DeviceError>("cuda: the driver lacks ", name, "; update it");
    return reinterpret_cast<Function*>(address);
  }

  decltype(cuDeviceGet)* device_get_ = find<decltype(cuDeviceGet)>("cuDeviceGet");
  decltype(cuDevicePrimaryCtxRetain)* retain_ =
      find<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain");
  decltype(cuDevicePrimaryCtxGetState)* get_state_ =
      find<decltype(cuDevicePrimaryCtxGetState)>("cuDevicePrimaryCtxGetState");
  decltype(cuCtxGetCurrent)* get_current_ = find<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(cuCtxSetCurrent)* set_current_ = find<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
};

/// Makes a device current on this thread until the end of the scope. Calls to CUDA and its
/// libraries are made under a guard, so it also tells the watchdog that the thread is inside CUDA,
/// and throws in a forked child or after a hang.
///
/// It switches contexts, not device numbers. Switching back with `cudaSetDevice(0)` would create a
/// context, of some hundred megabytes, on a GPU that the program may never have meant to use.
class [[nodiscard]] DeviceGuard {
 public:
  explicit DeviceGuard(CUcontext context) {
    refuse_forked_child();
    refuse_after_hang();
    before_ = Driver::instance().current_context();
    if (before_ != context) Driver::instance().make_current(context);
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  /// Restores the caller's context even if the constructor did not switch, because a library call
  /// may have left another one current.
  ~DeviceGuard() { Driver::instance().restore(before_); }

 private:
  InsideCuda inside_;
  CUcontext before_ = nullptr;
};

}  // namespace lockstep::detail::cuda
