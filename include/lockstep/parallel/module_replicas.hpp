#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/nn/module.hpp"

namespace lockstep::detail {

/// Deals parameters out to buckets, in the order of the model. The first layers' gradients come
/// last, when no work is left to hide their all-reduce, so buckets start small and grow.
class BucketDealer {
 public:
  BucketDealer(DeviceMesh& mesh, Seconds timeout, std::size_t total_bytes, std::size_t most_bytes)
      : mesh_(mesh),
        timeout_(timeout),
        most_bytes_(most_bytes),
        limit_(std::clamp<std::size_t>(total_bytes / 16, 4096, std::size_t{1} << 20U)) {}

  std::shared_ptr<GradBucket> bucket_for(const AccumulateGrad& leaf) {
    std::shared_ptr<GradBucket>& open = open_[leaf.dtype];
    const std::size_t bytes = static_cast<std::size_t>(leaf.shape.numel()) * size_of(leaf.dtype);
    // A bias is not worth a collective of its own, or a place ahead of the next large weight.
    const bool is_small = bytes <= std::min(limit_, most_bytes_) / 16;
    if (open != nullptr && !is_small && open->bytes() + bytes > std::min(limit_, most_bytes_)) {
      open = nullptr;
      limit_ = std::min(limit_, most_bytes_ / 4 + 1) * 4;
    }
    if (open == nullptr) open = GradBucket::enrolled(mesh_, timeout_, leaf.dtype);
    return open;
  }

 private:
  DeviceMesh& mesh_;
  Seconds timeout_;
  std::size_t most_bytes_;
  std::size_t limit_;
  std::map<DType, std::shared_ptr<GradBucket>> open_;
};

/// A module's parameters and buffers, each with a copy on every rank of a team.
class ModuleReplicas {
 public:
  ModuleReplicas(DeviceMesh& mesh, Seconds timeout, std::size_t bucket_bytes)
      : mesh_(mesh), timeout_(timeout), bucket_bytes_(bucket_bytes) {}

  /// Takes on exactly the tensors of the first replica's module. New ones are placed on the first
  /// device and broadcast from there.
  LOCKSTEP_ENTRY void adopt(const Inventory& first) {
    first.label_tensors();
    if (mesh_.process_group() != nullptr) check_same_model(first);
    std::vector<Var> states;
    for (const Role role : {Role::parameter, Role::buffer}) {
      for (const Inventory::TensorEntry& entry : first.distinct(role)) {
        check_available(entry);
        states.push_back(*entry.handle);
      }
    }
    std::vector<std::shared_ptr<ReplicatedTensor>> kept;
    std::vector<ReplicatedTensor*> fresh_parameters;
    for (const Var& state : states) {
      move_state("DataParallel", state, mesh_.device(0));
      if (mesh_.is_alone()) continue;
      kept.push_back(state->copies.lock());
      if (kept.back() != nullptr) continue;
      kept.back() = replicate(state);
      if (state->role == Role::parameter) fresh_parameters.push_back(kept.back().get());
    }
    assign_buckets(fresh_parameters);
    copies_ = std::move(kept);
    mesh_.process_rendezvous("the end of its model", {}, timeout_);
  }

  /// For `copy_module`: gives one rank's copies, and refuses what the module does not list.
  LOCKSTEP_ENTRY static Substitution copies_on(int rank, const Inventory& first) {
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

  /// Points another replica's module at its copies of the first one's tensors.
  LOCKSTEP_ENTRY static void link(int rank, const Inventory& first, const Inventory& other) {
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

  void refresh() const {
    for (const std::shared_ptr<ReplicatedTensor>& copies : copies_) {
      copies->mirrors->refresh();
      copies->mirrors->repair();
    }
  }

  void take_first_process_values() const {
    for (const std::shared_ptr<ReplicatedTensor>& copies : copies_) {
      copies->mirrors->broadcast(0, CommScope::world);
    }
  }

 private:
  void check_same_model(const Inventory& first) const {
    std::ostringstream own;
    for (const auto& [name, handle] : first.tensors) {
      own << "'" << name << "' (" << handle->dtype() << ' ' << handle->shape()
          << (handle->requires_grad() ? ", trained" : "") << ")\n";
    }
    own << "nothing more, with buckets of " << bucket_bytes_ << " bytes\n";
    const std::vector<std::string> all =
        process_rendezvous(*mesh_.process_group(), "a new model", own.str(), timeout_);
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

  void check_available(const Inventory::TensorEntry& entry) const {
    const Var& state = *entry.handle;
    const std::shared_ptr<ReplicatedTensor> copies = state->copies.lock();
    if (copies != nullptr &&
        (&copies->mesh() != &mesh_ || copies->each.front().identity() != state.identity())) {
      fail<DeviceError>("DataParallel: '", entry.name, "' already belongs to a wrapper on ",
                        list_devices(copies->mesh().devices()),
                        "; wrap clone(module), or unwrap() the other first");
    }
    if (state.leaf() != nullptr && state.leaf()->is_orphan) state.leaf()->is_orphan = false;
  }

  std::shared_ptr<ReplicatedTensor> replicate(const Var& state) const {
    const Array& first = state.array();
    refuse_void_write(*first.storage);
    auto copies = std::make_shared<ReplicatedTensor>(mesh_, timeout_);
    copies->each.push_back(state);
    for (int rank = 1; rank < mesh_.size(); ++rank) {
      copies->each.push_back(state_like(state, empty_array(first.shape, dense_strides_like(first),
                                                           first.dtype, mesh_.device(rank))));
    }
    for (int rank = 0; rank < mesh_.size(); ++rank) {
      copies->mirrors->set(rank, copies->each[rank].array().storage);
      copies->each[rank]->copies = copies;
    }
    copies->mirrors->broadcast(0, CommScope::world);
    if (first.storage->is_borrowed()) expose(first);
    return copies;
  }

  void assign_buckets(const std::vector<ReplicatedTensor*>& parameters) const {
    std::size_t total_bytes = 0;
    for (const ReplicatedTensor* copies : parameters)
      total_bytes += copies->mirrors->blocks.front()->bytes();
    BucketDealer dealer(mesh_, timeout_, total_bytes, bucket_bytes_);
    std::vector<std::pair<std::shared_ptr<GradBucket>, int>> places;
    for (const ReplicatedTensor* copies : parameters) {
      const AccumulateGrad& first = *copies->each.front().leaf();
      std::shared_ptr<GradBucket> bucket = dealer.bucket_for(first);
      places.emplace_back(bucket, bucket->add_slot(first));
    }
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const auto& [bucket, slot] = places[i];
      carry_gradient_over(*parameters[i]->each.front().leaf(), *bucket, slot);
      for (int rank = 0; rank < mesh_.size(); ++rank) {
        AccumulateGrad& leaf = *parameters[i]->each[rank].leaf();
        leaf.bucket = bucket;
        leaf.slot = slot;
        leaf.rank = rank;
      }
    }
  }

  static void carry_gradient_over(AccumulateGrad& leaf, GradBucket& bucket, int slot) {
    bucket.slot(slot).health.is_spoiled = leaf.health.is_spoiled;
    bucket.slot(slot).health.last_abort = leaf.health.last_abort;
    if (!leaf.grad.defined()) return;
    bucket.prepare();
    overwrite(bucket.gradient(slot, 0), leaf.grad);
    bucket.slot(slot).has_gradient = true;
    leaf.grad = {};
  }

  DeviceMesh& mesh_;
  Seconds timeout_;
  std::size_t bucket_bytes_;
  std::vector<std::shared_ptr<ReplicatedTensor>> copies_;
};

}  // namespace lockstep::detail
