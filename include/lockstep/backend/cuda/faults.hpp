#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "lockstep/backend/cuda/gpu.hpp"
#include "lockstep/backend/cuda/wait.hpp"
#include "lockstep/backend/faults.hpp"

// The host's side of faults. A kernel that finds an index or a label out of range cannot throw, so
// it writes the details to its GPU's `Mailbox` (signals.hpp) and goes on. The host looks there
// after it has waited for the GPU, and throws the error.
namespace lockstep::detail::cuda {

/// Numbers the operations' names, so that a kernel can report its operation as an integer. The
/// names are compared and kept by address, so they must be string literals.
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

/// The operation number of a fault in a loss's labels, which has a message of its own.
inline constexpr int label_operation = -1;
/// The operation number of a fault in which a probability lies outside [0, 1]. `Mailbox::value`
/// then holds the bits of that probability as a double.
inline constexpr int probability_operation = -2;

inline FaultSink label_faults(const Gpu& gpu) {
  return {gpu.signals(), gpu.mailbox(), label_operation};
}

inline FaultSink index_faults(const Gpu& gpu, const char* operation) {
  return {gpu.signals(), gpu.mailbox(), OperationNames::instance().number_of(operation)};
}

/// Returns the GPU's fault, if it has one, and clears it. The device's flag is cleared in stream
/// order, so a `read_fault` that is already queued still sees the fault and sets its skip flag.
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

/// Clears the faults of all these GPUs, and throws the first. One bad batch can leave a fault on
/// each of several GPUs, and should give only one error.
inline void throw_faults(GpuSet gpus) {
  std::optional<Mailbox> first;
  for_each_gpu(gpus, [&](Gpu& gpu) {
    const std::optional<Mailbox> fault = take_fault(gpu);
    if (!first) first = fault;
  });
  if (!first) return;
  if (first->operation == label_operation) fail_label(first->value, first->size);
  if (first->operation == probability_operation)
    fail_probability(std::bit_cast<double>(first->value));
  fail_index(OperationNames::instance().name_of(first->operation), first->value, first->size);
}

/// Calls `wait()`, and then throws any fault of this GPU or of one that has sent it data. `wait`
/// must wait for all that is queued on the compute stream now. That covers what the senders did
/// before they sent their data, so their mailboxes are up to date too.
template <class Wait>
void wait_and_throw_faults(Gpu& gpu, const Wait& wait) {
  const std::uint64_t receive_count = gpu.receive_count();
  const GpuSet sources = gpu.sources();
  wait();
  gpu.forget_senders(receive_count);
  throw_faults(sources);
}

}  // namespace lockstep::detail::cuda
