#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/distributed/grad_bucket.hpp"

namespace lockstep::detail {

/// A GPU reports a bad label or an abort only at the next wait, which may come after the
/// optimizer's step. So at the end of a pass each device's fault flag is read, on the device, and
/// joins the gradients.
class SkipFlags {
 public:
  /// `last_abort` is from before the pass.
  explicit SkipFlags(AbortNumber last_abort) : last_abort_(last_abort) {}

  void apply(GradientHealth& health, Device device) {
    if (!queue_of(device).defers_faults()) return;
    Flags& flags = by_device_[device];
    if (flags == nullptr) flags = std::make_shared<std::vector<Array>>(1, read_flag(device));
    add(health, flags);
  }

  /// A fault on any replica stops all.
  void apply(GradientHealth& health, const GradBucket& bucket) {
    DeviceMesh& mesh = bucket.mesh();
    if (!queue_of(mesh.device(0)).defers_faults()) return;
    Flags& flags = by_mesh_[&mesh];
    if (flags == nullptr) {
      std::vector<Array> each;
      for (const Device device : mesh.devices()) each.push_back(read_flag(device));
      sum_flags(each, mesh, bucket.timeout());
      flags = std::make_shared<std::vector<Array>>(std::move(each));
    }
    add(health, flags);
  }

 private:
  using Flags = std::shared_ptr<const std::vector<Array>>;

  static Array read_flag(Device device) {
    Array flag = empty_array({}, DType::float32, device);
    flag.queue().read_fault(flag.as<float>());
    return flag;
  }

  /// An aborted NCCL kernel skips its data, but still tells its peers that it has made progress. So
  /// another process may end its sums with stale values and no error. To find that out, every
  /// replica adds a number that changes with each pass, and expects all of them in the sum.
  static void sum_flags(const std::vector<Array>& flags, DeviceMesh& mesh, Seconds timeout) {
    if (mesh.process_group() == nullptr) return mesh.all_reduce(flags, Overlap::no, timeout);
    const std::int64_t pass =
        mesh.process_rendezvous("the end of the gradients' sums", {mesh.count_pass()}, timeout)
            .front()
            .front();
    const std::int64_t token = 1 + pass % 509;  // A float holds the sum of 32,768 exactly.
    for (const Array& flag : flags) map_into<math::Add>(flag, flag, Scalar(token));
    mesh.all_reduce(flags, Overlap::no, timeout);
    for (const Array& flag : flags)
      map_into<math::Sub>(flag, flag, Scalar(token * mesh.world_size()));
  }

  /// Gradients that accumulate keep the vetoes of earlier passes.
  void add(GradientHealth& health, const Flags& fresh) {
    if (!health.last_abort) health.last_abort = last_abort_;
    Flags& skip_flag = health.skip_flag;
    if (skip_flag == nullptr) {
      skip_flag = fresh;
      return;
    }
    Flags& sum = sums_[{skip_flag, fresh}];
    if (sum == nullptr) {
      auto each = std::make_shared<std::vector<Array>>();
      for (std::size_t rank = 0; rank < fresh->size(); ++rank) {
        each->push_back(empty_array_like((*fresh)[rank], DType::float32));
        // Either may be negative, so a sum could cancel.
        map_into<math::Where>(each->back(), (*fresh)[rank], (*fresh)[rank], (*skip_flag)[rank]);
      }
      sum = std::move(each);
    }
    skip_flag = sum;
  }

  AbortNumber last_abort_;
  std::map<Device, Flags> by_device_;
  std::map<const DeviceMesh*, Flags> by_mesh_;
  std::map<std::pair<Flags, Flags>, Flags> sums_;
};

}  // namespace lockstep::detail
