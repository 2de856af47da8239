#pragma once

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <sanitizer/lsan_interface.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "machine.hpp"
#include "streams.hpp"

#pragma weak __lsan_disable
#pragma weak __lsan_enable

// What the stand-ins of cuDNN and cuBLASLt have in common.
namespace lockstep::sim {

/// A function of the vendor's own library. That is opened and not linked, so a call which the
/// simulator does not cover fails to link.
template <class Function>
Function* real_function(const char* library, const char* name) {
  void* opened = dlopen(library, RTLD_LAZY | RTLD_LOCAL);
  if (opened == nullptr) violate(dlerror());
  void* function = dlsym(opened, name);
  require(function != nullptr, library, " has no ", name);
  return reinterpret_cast<Function*>(function);
}

/// cuDNN keeps some memory that LeakSanitizer cannot see a pointer to.
class VendorsLeaks {
 public:
  VendorsLeaks() {
    if (__lsan_disable != nullptr) __lsan_disable();
  }
  VendorsLeaks(const VendorsLeaks&) = delete;
  VendorsLeaks& operator=(const VendorsLeaks&) = delete;
  ~VendorsLeaks() {
    if (__lsan_enable != nullptr) __lsan_enable();
  }
};

#define LOCKSTEP_SIM_REAL(library, name)                                         \
  [] {                                                                           \
    const VendorsLeaks ignored;                                                  \
    static auto* const function = real_function<decltype(name)>(library, #name); \
    return RealCall<decltype(name)>{function};                                   \
  }()

template <class Function>
struct RealCall;

template <class Result, class... Parameters>
struct RealCall<Result(Parameters...)> {
  Result (*function)(Parameters...);

  Result operator()(Parameters... arguments) const {
    const VendorsLeaks ignored;
    return function(arguments...);
  }
};

/// The live handles of one library. Each belongs to the device that was current at its creation.
template <class Context>
class Handles {
 public:
  Context* create() {
    require_no_half_issued_collective(current_device());
    auto context = std::make_unique<Context>();
    context->device = current_device();
    Context* handle = context.get();
    live_[handle] = std::move(context);
    return handle;
  }

  Context& use(Context* handle) const {
    require(live_.contains(handle), "the handle does not exist");
    require(handle->device == current_device(), "the handle belongs to device ", handle->device,
            ", but device ", current_device(), " is current");
    return *handle;
  }

  void destroy(Context* handle) {
    require(live_.contains(handle), "the handle does not exist");
    require_no_collective_waits();
    live_.erase(handle);
  }

 private:
  std::map<Context*, std::unique_ptr<Context>> live_;
};

/// `check` runs now, and again with `run`, since memory may be freed in between.
inline void enqueue_library_call(const std::string& name, cudaStream_t handle, std::int64_t traffic,
                                 const std::function<void()>& check, std::function<void()> run) {
  Stream& stream = stream_on(current_device(), handle);
  check();
  if (!machine().faults.skips_kernels) {
    enqueue(stream, {.name = name, .run = [check, run = std::move(run)] {
                       check();
                       run();
                     }});
  }
  ++machine().counters.launches;
  record({.kind = Queued::Kind::library,
          .name = name,
          .gpu = stream.device,
          .stream = handle,
          .memory_traffic = traffic});
}

}  // namespace lockstep::sim
