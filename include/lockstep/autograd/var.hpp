#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/autograd/accumulate_grad.hpp"
#include "lockstep/sharding/writes.hpp"

namespace lockstep::detail {

enum class Role : std::uint8_t { value, parameter, buffer };

/// What made a tensor, where that decides the meaning of `=` and `+=` on it.
enum class Origin : std::uint8_t {
  other,
  slice,      ///< It is a view from `narrow` or `select`.
  subscript,  ///< It is a view from `x[i]` or `index`.
  lookup,     ///< It is a copy from `x[i]` or `index`, which had a tensor among the indices.
};

class Var;

/// The state that all handles to one tensor share.
struct Variable {
  Variable(Array values, const Sharding& relation) : array(std::move(values)) {
    set_sharding(relation);
  }

  /// `relation` accounts for all writes so far. What is made outside the replicas can enter one
  /// only by being captured, unless the wrapper takes it as an argument or as the module's state.
  void set_sharding(const Sharding& relation) {
    sharding = relation;
    sharding.is_captured = relation.is_captured || context().replica == nullptr;
    writes_seen = array.defined() ? array.storage->logged_writes : 0;
  }
  const Sharding& current_sharding() {
    // The caller's tensors keep their sharding, whatever a replica writes to their memory.
    if (!sharding.is_captured && array.defined() && writes_seen < array.storage->logged_writes) {
      sharding = sharding_after_writes({array, sharding}, *array.storage, writes_seen);
      writes_seen = array.storage->logged_writes;
    }
    return sharding;
  }

  Array array;
  Sharding sharding;            ///< Read it through `current_sharding`.
  std::size_t writes_seen = 0;  ///< How many of the storage's logged writes `sharding` reflects.
  /// The node that made the tensor, or its leaf node, which it keeps even while it is frozen.
  std::shared_ptr<Node> node{};
  int output = 0;  ///< Which of the node's results the tensor is.
  bool requires_grad = false;
  bool is_view = false;  ///< Whether it uses another tensor's memory, as a result of `narrow` does.
  /// Whether a wrapper with a group returned it, and it holds only this process's rows of a batch.
  bool is_process_rows = false;
  Role role = Role::value;
  Origin origin = Origin::other;
  /// A bit for each dimension that `select` has removed, in a run of `select` and slices.
  std::uint8_t removed_dims = 0;
  /// The tensor at the start of a chain of views. As in PyTorch, `detach` starts a new chain. A
  /// view that is made under `NoGrad` has no base, since no write through it can change the base's
  /// graph.
  std::shared_ptr<Variable> base{};
  /// Counts the differentiable writes to this tensor and its views. A view holds the count that its
  /// base had when the view got its node.
  std::uint64_t graph_writes = 0;
  /// Gives a view of this tensor a new node after such a write, which sets this pointer. See
  /// ops/regions.hpp.
  void (*renew_view)(const Var& view) = nullptr;
  /// Says why no write to this tensor or its views can be differentiated, if that is so.
  const char* why_unwritable = nullptr;
  /// The object of a higher layer that manages this tensor, if there is one. It is opaque here.
  std::weak_ptr<void> owner{};
};

/// A handle on a tensor of any element type. Operations take and return these inside the library.
class Var {
 public:
  Var() = default;
  explicit Var(Array values, const Sharding& sharding = {})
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
  const Sharding& sharding() const { return (*this)->current_sharding(); }
  operator TensorSpec() const {
    return defined() ? TensorSpec(variable_->array, variable_->current_sharding()) : TensorSpec();
  }
  /// Returns the view, or null for an undefined tensor, as optional arguments of `Kernels` want it.
  const View* if_defined() const { return defined() ? &variable_->array : nullptr; }

  /// Call this before reading the node, since it brings that of a view up to date.
  bool requires_grad() const {
    if (!defined()) return false;
    const Variable* base = variable_->base.get();
    if (base != nullptr && base->graph_writes != variable_->graph_writes) base->renew_view(*this);
    return variable_->requires_grad;
  }
  Edge edge() const { return requires_grad() ? Edge{variable_->node, variable_->output} : Edge{}; }
  /// Returns null unless the tensor is a leaf that requires a gradient, or once did.
  AccumulateGrad* leaf() const {
    Node* node = (*this)->node.get();
    return node != nullptr && node->is_leaf() ? static_cast<AccumulateGrad*>(node) : nullptr;
  }

  /// Records whether this fresh result is a view of `source`, or has memory of its own.
  void set_view_of(const Var& source) const {
    variable_->is_view = source.defined();
    variable_->base = nullptr;
    variable_->why_unwritable = nullptr;
    variable_->graph_writes = 0;
    if (!source.defined()) return;
    if (!modes().record_graph) {
      variable_->why_unwritable = "a view that was made under NoGrad";
      return;
    }
    variable_->base = source->base != nullptr ? source->base : source.variable_;
    variable_->graph_writes = variable_->base->graph_writes;
  }
  /// Makes a view the start of a new chain, so that writes do not change its base's graph.
  void forget_base() const {
    variable_->base = nullptr;
    variable_->graph_writes = 0;
  }
  /// Returns the base, or the tensor itself if it has none.
  Var root() const {
    Var result = *this;
    if (variable_->base != nullptr) result.variable_ = variable_->base;
    return result;
  }

  bool is_only_handle() const { return variable_.use_count() == 1; }
  /// Whether the tensor covers all of its storage, and nothing else could notice a write to it. A
  /// base that only this view keeps alive cannot.
  bool owns_memory_alone() const {
    const Array& values = array();
    const std::shared_ptr<Variable>& base = variable_->base;
    const bool has_idle_base = base.use_count() == 1 && base->array.storage == values.storage;
    return is_only_handle() && values.storage.use_count() == (has_idle_base ? 2 : 1) &&
           !values.storage->is_borrowed() && is_dense(values) &&
           extent_bytes(values) == values.storage->bytes();
  }

 private:
  std::shared_ptr<Variable> variable_;
};

/// A list of tensors as an argument: `{x, y}` or a vector. It does not own them.
struct Vars : std::span<const Var> {
  Vars() = default;
  Vars(std::initializer_list<Var> list) : std::span<const Var>(list.begin(), list.size()) {}
  Vars(const std::vector<Var>& list) : std::span<const Var>(list) {}
};

inline std::vector<TensorSpec> specs_of(Vars tensors) { return {tensors.begin(), tensors.end()}; }

/// Returns a tensor over the memory of `source`, with no graph node yet.
inline Var view_of(const Var& source, const View& view, const Sharding& sharding) {
  Var result(Array{view, source.array().storage}, sharding);
  result.set_view_of(source);
  return result;
}

/// Returns the memory of a tensor that `owns_memory_alone`, for a result that takes its place.
inline Array recycled(const Var& x) {
  x.array().storage->begin_write();
  return x.array();
}

inline Var detach(const Var& x) {
  Var result(x.array(), tracks_sharding() ? x.sharding() : Sharding{});
  result->is_view = true;
  return result;
}

inline bool has_gradient(const Var& x) {
  AccumulateGrad* leaf = x.leaf();
  return leaf != nullptr && leaf->sink().has_gradient();
}

/// Returns the stored gradient of a leaf. It is undefined if there is none, or `x` is no leaf.
/// Under a sharded optimizer this may gather it, which `has_gradient` never does.
inline Array gradient_of(const Var& x) {
  AccumulateGrad* leaf = x.leaf();
  return leaf != nullptr ? leaf->sink().gradient() : Array{};
}

}  // namespace lockstep::detail
