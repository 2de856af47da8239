#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "lockstep/backend/cuda/gpu.hpp"
#include "lockstep/backend/cuda/wait.hpp"
#include "lockstep/backend/faults.hpp"

// The host's side of the faults that kernels find.
namespace lockstep::detail::cuda {

/// Kernels know an operation by its place in this list.
class OperationNames {
 public:
  LOCKSTEP_VISIBLE static OperationNames& instance() {
    static auto* const names = new OperationNames;
    return *names;
  }

  int number_of(const char* literal) {
    const std::lock_guard lock(mutex_);
    const auto place = std::find(names_.begin(), names_.end(), literal) - names_.begin();
    if (place == std::ssize(names_)) names_.push_back(literal);
    return static_cast<int>(place);
  }

  const char* name_of(int number) {
    const std::lock_guard lock(mutex_);
    return names_[static_cast<std::size_t>(number)];
  }

 private:
  std::mutex mutex_;
  std::vector<const char*> names_;
};

inline constexpr int label_operation = -1;

inline FaultSink label_faults(const Gpu& gpu) {
  return {gpu.signals(), gpu.mailbox(), label_operation};
}

inline FaultSink index_faults(const Gpu& gpu, const char* operation) {
  return {gpu.signals(), gpu.mailbox(), OperationNames::instance().number_of(operation)};
}

/// Kernels that are already queued still see the fault, so an optimizer step among them is skipped.
inline std::optional<Mailbox> take_fault(Gpu& gpu) {
  Mailbox& mailbox = *gpu.mailbox();
  const std::atomic_ref<int> has_fault(mailbox.has_fault);
  if (has_fault.load() == 0) return std::nullopt;
  const std::lock_guard lock(gpu.mutex);
  if (has_fault.exchange(0) == 0) return std::nullopt;
  const Mailbox fault{1, mailbox.operation, mailbox.value, mailbox.size, 0};
  gpu.compute.zero(&gpu.signals()->has_fault, sizeof(int));
  return fault;
}

/// One bad batch can leave a fault on each of several GPUs. They make one error.
inline void throw_faults(GpuSet gpus) {
  std::optional<Mailbox> first;
  for_each_gpu(gpus, [&](Gpu& gpu) {
    const std::optional<Mailbox> fault = take_fault(gpu);
    if (!first) first = fault;
  });
  if (!first) return;
  if (first->operation == label_operation) fail_label(first->value, first->size);
  fail_index(OperationNames::instance().name_of(first->operation), first->value, first->size);
}

/// `wait()` waits for all that is queued on the compute stream now, and so for what other GPUs did
/// before they sent their data.
template <class Wait>
void wait_and_throw_faults(Gpu& gpu, const Wait& wait) {
  const std::uint64_t receive_count = gpu.receive_count();
  const GpuSet sources = gpu.sources();
  wait();
  gpu.forget_senders(receive_count);
  throw_faults(sources);
}

}  // namespace lockstep::detail::cuda
