#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/autograd/accumulate_grad.hpp"
#include "lockstep/sharding/tensor_spec.hpp"

namespace lockstep::detail {

struct ReplicatedTensor;

enum class Role : std::uint8_t { value, parameter, buffer };

/// What all handles to one tensor share.
struct Variable {
  Variable(Array values, Sharding relation) : array(std::move(values)), sharding(relation) {}

  Array array;
  Sharding sharding;
  Edge node{};  ///< What made it, or its `AccumulateGrad`, which it keeps while it is frozen.
  bool requires_grad = false;
  bool is_view = false;  ///< Of another tensor's memory, as `narrow` gives.
  Role role = Role::value;
  std::weak_ptr<ReplicatedTensor> copies{};  ///< Set while a wrapper replicates it.
};

/// A tensor of any element type: what operations take and return inside the library.
class Var {
 public:
  Var() = default;
  explicit Var(Array values, Sharding sharding = {})
      : variable_(std::make_shared<Variable>(std::move(values), sharding)) {}

  bool defined() const { return variable_ != nullptr; }
  Variable* operator->() const {
    if (variable_ == nullptr) fail_undefined_tensor();
    return variable_.get();
  }
  const Variable* identity() const { return variable_.get(); }

  const Array& array() const { return (*this)->array; }
  const Shape& shape() const { return array().shape; }
  int dims() const { return array().dims(); }
  std::int64_t numel() const { return array().numel(); }
  DType dtype() const { return array().dtype; }
  Device device() const { return array().device(); }
  const Sharding& sharding() const { return (*this)->sharding; }
  operator TensorSpec() const {
    return defined() ? TensorSpec(variable_->array, variable_->sharding) : TensorSpec();
  }
  /// For the optional arguments of `Kernels`.
  const View* if_defined() const { return defined() ? &variable_->array : nullptr; }

  bool requires_grad() const { return defined() && variable_->requires_grad; }
  Edge edge() const { return requires_grad() ? variable_->node : nullptr; }
  AccumulateGrad* leaf() const {
    Node* node = (*this)->node.get();
    return node != nullptr && node->is_leaf() ? static_cast<AccumulateGrad*>(node) : nullptr;
  }

  bool is_only_handle() const { return variable_.use_count() == 1; }
  /// Whether nobody else could notice a write to its memory, all of which it covers.
  bool owns_memory_alone() const {
    const Array& values = array();
    return is_only_handle() && values.storage.use_count() == 1 && !values.storage->is_borrowed() &&
           is_dense(values) && extent_bytes(values) == values.storage->bytes();
  }

 private:
  std::shared_ptr<Variable> variable_;
};

/// Some tensors, for the length of a call: `{x, y}` or a vector.
struct Vars : std::span<const Var> {
  Vars() = default;
  Vars(std::initializer_list<Var> list) : std::span<const Var>(list.begin(), list.size()) {}
  Vars(const std::vector<Var>& list) : std::span<const Var>(list) {}
};

inline std::vector<TensorSpec> specs_of(Vars tensors) { return {tensors.begin(), tensors.end()}; }

/// A tensor over memory of `base`, with no graph yet.
inline Var view_of(const Var& base, const View& view, Sharding sharding) {
  Var result(Array{view, base.array().storage}, sharding);
  result->is_view = true;
  return result;
}

/// The memory of a tensor that `owns_memory_alone`, for a result that takes its place.
inline Array recycled(const Var& x) {
  x.array().storage->begin_write();
  return x.array();
}

inline Var detach(const Var& x) {
  return view_of(x, x.array(), tracks_sharding() ? x.sharding() : Sharding{});
}

}  // namespace lockstep::detail
