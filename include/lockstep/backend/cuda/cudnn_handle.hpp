#pragma once

#include <cudnn.h>

#include <mutex>
#include <utility>

#include "lockstep/backend/cuda/cudnn.hpp"
#include "lockstep/backend/cuda/launch.hpp"

namespace lockstep::detail::cuda {

/// A cuDNN handle on one GPU's compute stream. It is created at its first use, so that a program
/// which never needs cuDNN does not start it.
class CudnnHandle {
 public:
  cudnnHandle_t get(const Launcher& launcher) {
    if (!handle_) {
      const std::lock_guard lock(blocking_call_mutex());
      Owned<cudnnHandle_t, cudnnDestroy> fresh;
      check(cudnnCreate(fresh.put()), "cudnnCreate");
      check(cudnnSetStream(fresh.get(), launcher.stream()), "cudnnSetStream");
      handle_ = std::move(fresh);
    }
    return handle_.get();
  }

 private:
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
};

}  // namespace lockstep::detail::cuda
