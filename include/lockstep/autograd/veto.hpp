#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/bucket.hpp"

namespace lockstep::detail {

/// A GPU reports a bad label only at the next wait, which may come after the optimizer's step. So
/// at the end of a pass each device's fault flag is read, on the device, and joins the gradients.
class Vetoes {
 public:
  void apply(GradientHealth& health, Device device) {
    if (!queue_of(device).defers_faults()) return;
    Flags& flags = by_device_[device];
    if (flags == nullptr) flags = std::make_shared<std::vector<Array>>(1, read_flag(device));
    add(health.veto, flags);
  }

  /// A fault on any replica stops all.
  void apply(GradientHealth& health, const Bucket& bucket) {
    Team& team = bucket.team();
    if (!queue_of(team.device(0)).defers_faults()) return;
    Flags& flags = by_team_[&team];
    if (flags == nullptr) {
      std::vector<Array> each;
      for (const Device device : team.devices()) each.push_back(read_flag(device));
      team.confer("the end of the gradients' sums", {}, bucket.timeout());
      team.all_reduce(each, Overlap::no, bucket.timeout());
      flags = std::make_shared<std::vector<Array>>(std::move(each));
    }
    add(health.veto, flags);
  }

 private:
  using Flags = std::shared_ptr<const std::vector<Array>>;

  static Array read_flag(Device device) {
    Array flag = empty_array({}, DType::float32, device);
    flag.queue().read_fault(flag.as<float>());
    return flag;
  }

  /// Gradients that accumulate keep the vetoes of earlier passes.
  void add(Flags& veto, const Flags& fresh) {
    if (veto == nullptr) {
      veto = fresh;
      return;
    }
    Flags& sum = sums_[{veto, fresh}];
    if (sum == nullptr) {
      auto each = std::make_shared<std::vector<Array>>();
      for (std::size_t rank = 0; rank < fresh->size(); ++rank) {
        each->push_back(empty_array_like((*fresh)[rank], DType::float32));
        map_into<math::Add>(each->back(), (*fresh)[rank], (*veto)[rank]);
      }
      sum = std::move(each);
    }
    veto = sum;
  }

  std::map<Device, Flags> by_device_;
  std::map<const Team*, Flags> by_team_;
  std::map<std::pair<Flags, Flags>, Flags> sums_;
};

}  // namespace lockstep::detail
