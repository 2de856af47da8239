#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <string>

#include "lockstep/core/config.hpp"
#include "lockstep/core/error.hpp"

// A hang is a thread or a kernel that is stuck where nothing can interrupt it. The CUDA back end's
// watchdog detects and declares it. The locks that the stuck thread holds stay held, so from then
// on every use of a GPU throws.
namespace lockstep::detail {

/// The error message that describes the hang, or null. It is set once, and never freed.
LOCKSTEP_VISIBLE inline std::atomic<const std::string*>& hang_report() {
  static constinit std::atomic<const std::string*> report{nullptr};
  return report;
}

inline bool has_hung() { return hang_report().load() != nullptr; }

inline void refuse_after_hang() {
  if (has_hung()) fail<DeviceError>(*hang_report().load());
}

/// A mutex that is held across calls into a vendor's library. Since its holder may never return,
/// a wait for it throws once a hang has been declared.
class HangAwareMutex {
 public:
  void lock() {
    if (!lock_unless_hung()) refuse_after_hang();
  }
  /// Like `lock`, for callers that must not throw. Returns false, without the lock, after a hang.
  bool lock_unless_hung() {
    if (try_lock()) return true;
    // This uses the system clock, because ThreadSanitizer does not know the timed lock that a
    // steady clock would use.
    const auto soon = [] {
      return std::chrono::system_clock::now() + std::chrono::milliseconds(50);
    };
    while (!mutex_.try_lock_until(soon())) {
      if (has_hung()) return false;
    }
    return true;
  }
  bool try_lock() { return mutex_.try_lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  std::timed_mutex mutex_;
};

}  // namespace lockstep::detail
