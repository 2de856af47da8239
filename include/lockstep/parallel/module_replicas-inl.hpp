#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <utility>

#include "lockstep/backend/devices.hpp"
#include "lockstep/optim/master_weights.hpp"
#include "lockstep/parallel/module_replicas.hpp"
#include "lockstep/replica/device_mesh.hpp"

namespace lockstep::detail {

inline void check_same_model(const Inventory& first, const ReplicaGroup& group,
                             std::size_t bucket_bytes) {
  std::ostringstream own;
  for (const auto& [name, handle] : first.tensors) {
    own << "'" << name << "' (" << handle->dtype() << ' ' << handle->shape()
        << (handle->requires_grad() ? ", trained" : "") << ")\n";
  }
  own << "nothing more, with buckets of " << bucket_bytes << " bytes\n";
  const std::vector<std::string> all =
      group.process_rendezvous({RendezvousKind::new_model}, own.str());
  for (std::size_t process = 1; process < all.size(); ++process) {
    std::istringstream a(all.front());
    std::istringstream b(all[process]);
    for (std::string ours, theirs; std::getline(a, ours) && std::getline(b, theirs);) {
      if (ours == theirs) continue;
      fail<GroupError>("DataParallel: the processes disagree on the model: process 0 has ", ours,
                       " where process ", process, " has ", theirs, "; build the same on all");
    }
  }
}

/// Two wrappers may share a tensor only if they have the same replicas.
inline void check_available(const Inventory::TensorEntry& entry, const ReplicaGroup& group) {
  const Var& state = *entry.handle;
  const std::shared_ptr<ReplicatedTensor> taken = replicated_tensor_of(state);
  if (taken != nullptr && (!taken->group().has_same_replicas(group) ||
                           taken->copies().front().identity() != state.identity())) {
    fail<DeviceError>("DataParallel: '", entry.name, "' already belongs to a wrapper on ",
                      list_devices(taken->group().devices()),
                      "; wrap clone(module), or unwrap() the other first");
  }
}

inline std::shared_ptr<ReplicatedTensor> replicate(const Var& state, const ReplicaGroup& group) {
  const Array& first = state.array();
  refuse_void_write(*first.storage);
  std::vector<Var> copies{state};
  for (int rank = 1; rank < group.size(); ++rank) {
    const Device device = group.devices()[rank];
    const Scoped weight(allocation_purpose(), Purpose::weight);
    copies.push_back(state_like(
        state, empty_array(first.shape, dense_strides_like(first), first.dtype, device)));
  }
  return ReplicatedTensor::create(std::move(copies), group);
}

/// Wrapping gives every process the first one's weights. If that has loaded them from a file, the
/// others need its loaded values too, or their master weights would start elsewhere.
inline void broadcast_loaded_values(const std::vector<ReplicatedTensor*>& parameters,
                                    const ReplicaGroup& group) {
  enum Loaded : std::int64_t { nothing, own_digits, finer_values };
  std::vector<Var> reduced;
  Numbers own;
  for (const ReplicatedTensor* parameter : parameters) {
    const Var& state = parameter->copies().front();
    if (!is_reduced_precision(state.dtype())) continue;
    const std::optional<Array>& loaded = loaded_values_of(reduced.emplace_back(state));
    own.push_back(!loaded ? nothing : loaded->defined() ? finer_values : own_digits);
  }
  if (reduced.empty()) return;
  const Numbers first =
      group.process_rendezvous({RendezvousKind::broadcast, "the loaded weights"}, own).front();
  for (std::size_t i = 0; i < reduced.size(); ++i) {
    std::optional<Array>& loaded = loaded_values_of(reduced[i]);
    if (first[i] != finer_values) {
      loaded.reset();
      if (first[i] == own_digits) loaded.emplace();
      continue;
    }
    // A clone may share the old values, so they are not overwritten.
    const Array values = empty_loaded_values(reduced[i].array());
    std::vector<Array> buffers;
    for (const Device device : group.devices()) {
      buffers.push_back(empty_array(values.shape, values.strides, values.dtype, device));
    }
    if (group.rank_offset() == 0) copy_array(buffers.front(), *loaded);
    group.process_rendezvous({RendezvousKind::buffers_allocated});
    group.mesh().broadcast(buffers, 0, group.timeout(), CommScope::world);
    copy_array(values, buffers.front());
    loaded = values;
  }
}

LOCKSTEP_INLINE void ModuleReplicas::adopt(const Inventory& first) {
  first.label_tensors();
  if (group_.spans_processes()) check_same_model(first, group_, bucket_bytes_);
  std::vector<Var> states;
  for (const Role role : {Role::parameter, Role::buffer}) {
    for (const Inventory::TensorEntry& entry : first.distinct(role)) {
      check_available(entry, group_);
      if (AccumulateGrad* leaf = entry.handle->leaf()) leaf->is_orphan = false;
      states.push_back(*entry.handle);
    }
  }
  std::vector<std::shared_ptr<ReplicatedTensor>> kept;
  std::vector<ReplicatedTensor*> fresh_parameters;
  for (const Var& state : states) {
    move_state("DataParallel", state, group_.devices().front());
    if (group_.mesh().is_alone()) continue;
    kept.push_back(replicated_tensor_of(state));
    if (kept.back() != nullptr) continue;
    kept.back() = replicate(state, group_);
    if (state->role == Role::parameter) fresh_parameters.push_back(kept.back().get());
  }
  for (const Var& state : states) {
    for (const Var& copy : copies_of(state)) copy->sharding.is_captured = false;
  }
  // Frozen parameters get buckets of their own. Otherwise their unused slots would spread the
  // trained parameters' gradients over more buckets, and so over more all-reduces.
  for (const bool is_trained : {true, false}) {
    std::vector<ReplicatedTensor*> alike = fresh_parameters;
    std::erase_if(alike, [&](const ReplicatedTensor* parameter) {
      return parameter->copies().front().requires_grad() != is_trained;
    });
    assign_buckets(alike, bucket_bytes_);
  }
  tensors_ = std::move(kept);
  if (group_.spans_processes()) broadcast_loaded_values(fresh_parameters, group_);
  group_.process_rendezvous({RendezvousKind::model_replicated});
}

LOCKSTEP_INLINE Substitution ModuleReplicas::copies_on(int rank, const Inventory& first) {
  std::map<const Variable*, Var> listed;
  for (const Inventory::TensorEntry& entry : first.tensors) {
    const Var copy = copies_of(*entry.handle)[rank];
    listed[entry.handle->identity()] = listed[copy.identity()] = copy;
  }
  return [listed = std::move(listed)](const Var& state) {
    const auto found = listed.find(state.identity());
    if (found != listed.end()) return found->second;
    fail("DataParallel: the module holds a ",
         state->role == Role::parameter ? "Parameter" : "Buffer", " of shape ", state.shape(),
         " that LOCKSTEP_MODULE does not list, so it would be neither replicated nor saved; add "
         "it, or the layer that holds it, to the list");
  };
}

LOCKSTEP_INLINE void ModuleReplicas::link(int rank, const Inventory& first,
                                          const Inventory& other) {
  const auto same_name = [](const auto& a, const auto& b) { return a.name == b.name; };
  if (!std::equal(first.tensors.begin(), first.tensors.end(), other.tensors.begin(),
                  other.tensors.end(), same_name)) {
    fail("update: replicas 0 and ", rank, " were left with different parameters or buffers; the ",
         "function must do the same to each");
  }
  for (std::size_t i = 0; i < first.tensors.size(); ++i) {
    const Var& state = *first.tensors[i].handle;
    *other.tensors[i].handle = copies_of(state)[rank];
    (*other.tensors[i].handle)->requires_grad = state->requires_grad;
  }
}

LOCKSTEP_INLINE void ModuleReplicas::refresh() const {
  for (const std::shared_ptr<ReplicatedTensor>& tensor : tensors_) {
    tensor->storage().before_read();
    tensor->storage().repair_after_abort();
  }
}

LOCKSTEP_INLINE void ModuleReplicas::broadcast_from_first_process() const {
  for (const std::shared_ptr<ReplicatedTensor>& tensor : tensors_) {
    tensor->storage().broadcast(0, CommScope::world);
  }
}

}  // namespace lockstep::detail
