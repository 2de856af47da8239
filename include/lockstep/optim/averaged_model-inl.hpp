#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/optim/averaged_model.hpp"
#include "lockstep/optim/master_weights.hpp"

// The average is computed on the first device alone. If its module is wrapped, the other replicas
// get it by one broadcast before their next call, so the steps between two evaluations send
// nothing.
namespace lockstep::detail {

/// An entry for each tensor of the module's inventory. Only the first name of an averaged tensor of
/// reduced precision has values.
struct WeightAverage::Masters {
  struct Entry {
    Var values{};
    std::uint64_t version = 0;  ///< That of the tensor's storage when the two last agreed.
  };
  std::vector<Entry> entries;
};

/// Moves arrays towards others, many in one launch. This is SGD's kernel, since ascending with a
/// weight decay of 1 gives `weight += lr * (gradient - weight)`.
class AveragingLaunch {
 public:
  explicit AveragingLaunch(double share)
      : rule_{UpdateKernel::sgd, share, /*weight_decay=*/1, /*maximize=*/true} {}

  /// `master` may be undefined.
  void add(const Array& average, const Array& master, Array values) {
    if (!entries_.empty() &&
        (first_.device() != average.device() || first_.dtype != average.dtype)) {
      run();
    }
    const bool fits = values.device() == average.device() && values.dtype == wide(average.dtype) &&
                      has_strides(values, average.strides);
    if (!fits) {
      const Array converted_values = empty_array_like(average, wide(average.dtype));
      copy_array(converted_values, values);
      values = converted_values;
    }
    if (entries_.empty()) first_ = average;
    entries_.push_back(UpdateEntry{.weight = average.data,
                                   .grad = values.data,
                                   .master = master.data,
                                   .count = average.numel()});
    if (!fits) run();  // The converted values are about to be freed.
  }

  void run() {
    if (entries_.empty()) return;
    const Array steps = full_array(std::ssize(entries_), 0, DType::int64, first_.device());
    for (std::size_t i = 0; i < entries_.size(); ++i)
      entries_[i].steps = steps.as<std::int64_t>() + i;
    first_.queue().update(first_.dtype, rule_, entries_, nullptr);
    entries_.clear();
  }

 private:
  UpdateRule rule_;
  Array first_;
  std::vector<UpdateEntry> entries_;
};

inline void check_decay(std::optional<double> decay) {
  if (!decay || (*decay >= 0 && *decay <= 1)) return;
  fail("AveragedModel: decay is ", *decay, "; it must be from 0 to 1");
}

inline void check_averaged_model(const Inventory& own, const Inventory& model) {
  const auto describe = [](const Inventory& of, std::size_t i) -> std::string {
    if (i >= of.tensors.size()) return "nothing more";
    return concat("'", of.tensors[i].name, "' of shape ", of.tensors[i].handle->shape());
  };
  for (std::size_t i = 0; i < std::max(own.tensors.size(), model.tensors.size()); ++i) {
    if (i < own.tensors.size() && i < model.tensors.size() &&
        own.tensors[i].name == model.tensors[i].name &&
        own.tensors[i].handle->shape() == model.tensors[i].handle->shape()) {
      continue;
    }
    fail<ShapeError>("update_parameters: the model has ", describe(model, i),
                     " where the average has ", describe(own, i),
                     "; pass the model that the average was made from, or make a new average");
  }
}

LOCKSTEP_INLINE WeightAverage::WeightAverage(const Inventory& own,
                                             const optim::AveragedModelOptions& options)
    : options_(options), masters_(std::make_shared<Masters>()) {
  check_decay(options.decay);
  own.set_parameters_require_grad(false);
  // No optimizer will come to take these.
  for (const auto& entry : own.distinct(Role::parameter)) loaded_values_of(*entry.handle).reset();
}

LOCKSTEP_INLINE bool WeightAverage::is_averaged(const Var& state) const {
  return state->role == Role::parameter || (options_.use_buffers && is_floating(state.dtype()));
}

/// Makes the master weights, and has them follow a tensor that was moved, loaded or written.
LOCKSTEP_INLINE void WeightAverage::refresh_masters(const Inventory& own) {
  const Scoped purpose(allocation_purpose(), Purpose::weight);
  masters_->entries.resize(own.tensors.size());
  std::set<const Variable*> seen;
  for (std::size_t i = 0; i < own.tensors.size(); ++i) {
    const Var& state = *own.tensors[i].handle;
    const Array& weight = state.array();
    auto& [values, version] = masters_->entries[i];
    if (!is_reduced_precision(weight.dtype) || !is_averaged(state) ||
        !seen.insert(state.identity()).second) {
      values = Var();
    } else if (!values.defined() || values.shape() != weight.shape ||
               !has_strides(values.array(), weight.strides)) {
      values = Var(converted(weight, weight.strides, wide(weight.dtype)));
    } else {
      if (values.device() != weight.device())
        values = Var(transferred(values.array(), weight.device()));
      if (version != weight.storage->version() || weight.storage->is_exposed()) {
        merge_write(values.array(), weight);
      }
    }
    version = weight.storage->version();
  }
}

LOCKSTEP_INLINE Inventory WeightAverage::with_masters(Inventory own) {
  refresh_masters(own);
  for (std::size_t i = 0; i < masters_->entries.size(); ++i) {
    Var& values = masters_->entries[i].values;
    if (values.defined()) own.tensors.push_back({own.tensors[i].name + ".master", &values});
  }
  return own;
}

LOCKSTEP_INLINE void WeightAverage::update(const Inventory& own, const Inventory& model,
                                           std::optional<double> decay) {
  refuse_inside_replica("update_parameters", "call it after the optimizer's step, outside run()");
  check_decay(decay);
  check_averaged_model(own, model);
  for (const Inventory::TensorEntry& entry : model.tensors) {
    before_read(entry.handle->array());
    refuse_void_write(*entry.handle->array().storage);
  }
  refresh_masters(own);
  if (!decay) decay = options_.decay;
  const double share = decay && count > 0 ? 1 - *decay : 1 / static_cast<double>(count + 1);
  AveragingLaunch launch(share);
  std::set<const Variable*> seen;
  for (std::size_t i = 0; i < own.tensors.size(); ++i) {
    const Var& state = *own.tensors[i].handle;
    if (!seen.insert(state.identity()).second) continue;
    const Array& average = state.array();
    const Array& values = model.tensors[i].handle->array();
    auto& [wide_average, version] = masters_->entries[i];
    const Array master = wide_average.defined() ? wide_average.array() : Array{};
    begin_write_to_first(*average.storage);
    version = average.storage->version();
    // The statistics of a per-process batch norm differ between the processes' averages too.
    const auto from = replicated_storage_of(*values.storage);
    const auto to = replicated_storage_of(*average.storage);
    if (from != nullptr && to != nullptr && from->differs_by_process) to->differs_by_process = true;
    if (share < 1 && is_averaged(state)) {
      launch.add(average, master, values);
      continue;
    }
    copy_array(average, values);
    average.storage->dependent_write = values.storage->dependent_write;
    if (master.defined()) copy_array(master, values);
  }
  launch.run();
  ++count;
}

}  // namespace lockstep::detail
