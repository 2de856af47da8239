#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/accumulate_grad.hpp"

namespace lockstep::detail {

/// Gives the gradients of one backward their skip flags.
///
/// A GPU reports a bad label or an abort only at the host's next wait, which may come after the
/// optimizer's step. So a kernel at the end of backward copies the device's fault state to a flag,
/// which the optimizer's kernels read. The host never waits for it.
class SkipFlags {
 public:
  /// Queues the kernel that sets a new flag to 1 if a fault precedes it on `device`, and else to 0.
  static Array read(Device device) {
    Array flag = empty_array({}, DType::float32, device);
    flag.queue().read_fault(flag.as<float>());
    return flag;
  }

  /// Flags a gradient that lives on one device. All gradients on that device share the flag.
  void attach(GradientHealth& health, Device device) {
    if (!queue_of(device).defers_faults()) return;
    SkipFlagList& flags = by_device_[device];
    if (flags == nullptr) flags = std::make_shared<std::vector<Array>>(1, read(device));
    attach(health, flags);
  }

  /// A gradient that accumulates keeps the flags of earlier passes, so the two are combined.
  void attach(GradientHealth& health, const SkipFlagList& fresh) {
    if (!health.last_abort) health.last_abort = last_abort_;
    SkipFlagList& earlier = health.skip_flag;
    if (earlier == nullptr) {
      earlier = fresh;
      return;
    }
    SkipFlagList& either = combined_[{earlier, fresh}];
    if (either == nullptr) {
      auto each = std::make_shared<std::vector<Array>>();
      for (std::size_t rank = 0; rank < fresh->size(); ++rank) {
        each->push_back(empty_array_like((*fresh)[rank], DType::float32));
        // After an abort, an all-reduced flag may be negative, so a sum of the two could cancel.
        map_into<math::Where>(each->back(), (*fresh)[rank], (*fresh)[rank], (*earlier)[rank]);
      }
      either = std::move(each);
    }
    earlier = either;
  }

 private:
  AbortNumber last_abort_ = latest_abort();  ///< The object is made before backward starts.
  std::map<Device, SkipFlagList> by_device_;
  std::map<std::pair<SkipFlagList, SkipFlagList>, SkipFlagList> combined_;
};

}  // namespace lockstep::detail
