#pragma once

#include <cublasLt.h>
#include <cuda_runtime.h>
#include <cudnn.h>
#include <nccl.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <string>

#include "lockstep/backend/cuda/gpu.hpp"
#include "lockstep/backend/cuda/process.hpp"
#include "lockstep/backend/cuda/status.hpp"
#include "lockstep/core/device.hpp"

namespace lockstep::detail::cuda {

/// Finds the GPUs that the process can see, or the reason why there are none. This starts the
/// driver, but creates no context.
class Discovery {
 public:
  Discovery() {
    if (const char* text = std::getenv("CUDA_VISIBLE_DEVICES")) visible_ = text;
    const cudaError_t status = cudaGetDeviceCount(&count_);
    forget(status);
    count_ = status == cudaSuccess ? std::min(count_, max_gpus) : 0;
    if (count_ == 0) {
      why_none_ = explain(status);
    } else {
      watch_for_forks();
    }
  }

  int count() const { return count_; }

  void require(int index) const {
    if (count_ == 0) fail<DeviceError>("cuda:", index, " is not available: ", why_none_);
    if (index >= 0 && index < count_) return;
    fail<DeviceError>("cuda:", index, " does not exist: this process sees ",
                      count_ == 1 ? "one GPU, cuda:0" : concat("cuda:0 to cuda:", count_ - 1),
                      renumbering_of(index));
  }

  /// Returns a name for the card that is the same in every process, whatever its index there.
  std::string uuid(int index) const {
    require(index);
    cudaDeviceProp gpu{};
    check(cudaGetDeviceProperties(&gpu, index), "cudaGetDeviceProperties");
    std::string text = "GPU";
    for (const char byte : gpu.uuid.bytes) text += concat('-', byte & 0xFF);
    return text;
  }

  std::string describe() const {
    if (count_ == 0) return concat("cuda: no GPU: ", why_none_, "\ncuda: built for ", built_for());
    if (is_forked_child()) return "cuda: no GPU: this process is a fork of one that started CUDA";
    int nccl = 0;
    static_cast<void>(ncclGetVersion(&nccl));
    std::string text =
        concat("cuda: CUDA ", cuda_version(CUDART_VERSION), " on a driver for ",
               cuda_version(driver_version()), ", cuDNN ", dotted(cudnnGetVersion()), ", cuBLASLt ",
               dotted(cublasLtGetVersion()), ", NCCL ", dotted(static_cast<std::size_t>(nccl)),
               visible_ ? "; CUDA_VISIBLE_DEVICES=" + *visible_ : "");
    for (int index = 0; index < count_; ++index) {
      cudaDeviceProp gpu{};
      check(cudaGetDeviceProperties(&gpu, index), "cudaGetDeviceProperties");
      text += concat("\ncuda:", index, ": ", gpu.name, ", compute capability ", gpu.major, ".",
                     gpu.minor, ", ", gpu.totalGlobalMem >> 20U, " MiB");
    }
    return text;
  }

 private:
  static std::string cuda_version(int code) { return concat(code / 1000, ".", code % 1000 / 10); }
  static std::string dotted(std::size_t code) {
    return concat(code / 10000, ".", code / 100 % 100, ".", code % 100);
  }
  static std::string built_for() {
    return concat("CUDA ", cuda_version(CUDART_VERSION), ", cuDNN ", dotted(CUDNN_VERSION),
                  ", NCCL ", dotted(NCCL_VERSION_CODE));
  }

  /// Returns 0 if there is no driver.
  static int driver_version() {
    int code = 0;
    forget(cudaDriverGetVersion(&code));
    return code;
  }

  std::string explain(cudaError_t status) const {
    if (status == cudaErrorInsufficientDriver && driver_version() == 0) {
      return "no NVIDIA driver is installed; install one, or use CPU devices";
    }
    if (status == cudaErrorInsufficientDriver) {
      return concat("the NVIDIA driver supports CUDA ", cuda_version(driver_version()),
                    ", and this program needs ", cuda_version(CUDART_VERSION),
                    "; update the driver");
    }
    if (status == cudaErrorStubLibrary) {
      return "the driver's library is the toolkit's stub; take its folder off LD_LIBRARY_PATH";
    }
    if (status != cudaSuccess && status != cudaErrorNoDevice) {
      return concat("the NVIDIA driver did not start: ", cudaGetErrorString(status), " (",
                    cudaGetErrorName(status), ")");
    }
    if (!visible_) return "the NVIDIA driver finds no GPU";
    return concat("CUDA_VISIBLE_DEVICES=", visible_->empty() ? "\"\"" : *visible_,
                  " selects no GPU; unset it, or list GPUs that exist");
  }

  /// Returns the part of an error message that says how CUDA_VISIBLE_DEVICES has renumbered the
  /// GPUs, in case the user meant the machine's own numbers.
  std::string renumbering_of(int index) const {
    if (!visible_) return "";
    std::string cause =
        concat(", since CUDA_VISIBLE_DEVICES=", *visible_, " numbers its GPUs from 0");
    std::istringstream entries(*visible_);
    std::string entry;
    for (int place = 0; place < count_ && std::getline(entries, entry, ','); ++place) {
      if (trimmed_lower_case(entry) == std::to_string(index)) {
        return concat(cause, ": the machine's GPU ", index, " is now cuda:", place);
      }
    }
    return cause;
  }

  int count_ = 0;
  std::optional<std::string> visible_;
  std::string why_none_;
};

}  // namespace lockstep::detail::cuda
