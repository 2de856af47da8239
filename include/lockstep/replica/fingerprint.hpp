#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "lockstep/core/view.hpp"

namespace lockstep::detail {

/// Every point at which replicas or processes wait for each other. Parties with equal
/// fingerprints have come from the same code, and so agree on the type of what they exchange.
enum class RendezvousKind : std::uint8_t {
  new_group,
  new_wrapper,
  gpu_list,
  nccl_unique_id,
  nccl_ready,
  new_model,
  model_replicated,
  new_loader,
  forward_begin,
  forward_end,
  gather_end,
  update_end,
  all_reduce,
  all_gather,
  reduce_scatter,
  all_gather_numbers,
  buffers_allocated,
  broadcast,
  sync_buffers,
  grad,
  backward_begin,
  bucket_all_reduce,
  bucket_reduce_scatter,
  optimizer_state,
  skip_flags,
  backward_end,
  optimizer_step,
  file_begin,
  file_accepted,
  file_end,
  failed,   ///< The process threw, and sends its message in place of what was expected.
  leaving,  ///< The process is destroying its group.
  /// A process reads a gradient in a scattered bucket. The others take part in its all-gather from
  /// whatever rendezvous they have reached.
  gradient_read,
  /// A process uses gradients in scattered buckets. If all processes come with the same message,
  /// each keeps to its own block. Otherwise the buckets are all-gathered, as for `gradient_read`.
  gradient_shards,
};

/// Returns what an error calls a rendezvous that has no detail.
constexpr const char* name_of(RendezvousKind kind) {
  switch (kind) {
    case RendezvousKind::new_group: return "a new group";
    case RendezvousKind::new_wrapper: return "a new wrapper";
    case RendezvousKind::gpu_list: return "a list of GPUs";
    case RendezvousKind::nccl_unique_id: return "the start of NCCL";
    case RendezvousKind::nccl_ready: return "the test of NCCL";
    case RendezvousKind::new_model: return "a new model";
    case RendezvousKind::model_replicated: return "the end of its model";
    case RendezvousKind::new_loader: return "a new Loader";
    case RendezvousKind::forward_begin: return "a call of a wrapper";
    case RendezvousKind::forward_end: return "the end of its call";
    case RendezvousKind::gather_end: return "the results of its call";
    case RendezvousKind::update_end: return "the end of update";
    case RendezvousKind::all_reduce: return "an all-reduce";
    case RendezvousKind::all_gather: return "an all-gather";
    case RendezvousKind::reduce_scatter: return "a reduce-scatter";
    case RendezvousKind::all_gather_numbers: return "an exchange of numbers";
    case RendezvousKind::buffers_allocated: return "the start of a collective";
    case RendezvousKind::broadcast: return "a broadcast";
    case RendezvousKind::sync_buffers: return "a read of the first process's buffers";
    case RendezvousKind::grad: return "grad";
    case RendezvousKind::backward_begin: return "backward";
    case RendezvousKind::bucket_all_reduce: return "the sum of gradients";
    case RendezvousKind::bucket_reduce_scatter: return "the sum of a sharded optimizer's gradients";
    case RendezvousKind::gradient_read: return "a read of a sharded optimizer's gradient";
    case RendezvousKind::gradient_shards: return "a use of a sharded optimizer's gradients";
    case RendezvousKind::optimizer_state: return "the gathering of a sharded optimizer's state";
    case RendezvousKind::skip_flags: return "the end of the gradients' sums";
    case RendezvousKind::backward_end: return "the end of backward";
    case RendezvousKind::optimizer_step: return "a step of an optimizer";
    case RendezvousKind::file_begin: return "a save or load";
    case RendezvousKind::file_accepted: return "a file that it accepts";
    case RendezvousKind::file_end: return "the end of a save or load";
    case RendezvousKind::failed: return "a failure";
    case RendezvousKind::leaving: return "leaving";
  }
  return "";
}

/// Says why a replica or a process has come to a rendezvous. All parties must bring equal
/// fingerprints, or the collective that follows would hang or add unrelated data. A fingerprint
/// only refers to its text and buffer, so it serves as an argument.
struct CollectiveFingerprint {
  RendezvousKind kind;
  /// Replaces the kind's name in errors. It is compared too, so it can carry the operation's name,
  /// sizes or an optimizer's settings.
  std::string_view detail{};
  /// The data to exchange, if all parties must give the same type and shape.
  const View* buffer = nullptr;

  bool matches(const CollectiveFingerprint& other) const {
    if (kind != other.kind || detail != other.detail) return false;
    if (buffer == nullptr || other.buffer == nullptr) return buffer == other.buffer;
    return buffer->dtype == other.buffer->dtype && buffer->shape == other.buffer->shape;
  }

  std::string str() const {
    const std::string name(detail.empty() ? name_of(kind) : detail);
    return buffer == nullptr ? name : concat(name, " of ", buffer->dtype, " ", buffer->shape);
  }
};

}  // namespace lockstep::detail
