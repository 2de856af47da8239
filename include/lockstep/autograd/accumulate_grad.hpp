#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "lockstep/autograd/node.hpp"

namespace lockstep::detail {

/// One float on each device that holds a gradient, by local rank. An optimizer's kernels return at
/// once if theirs is not zero.
using SkipFlagList = std::shared_ptr<const std::vector<Array>>;

/// Whether a `GradScaler` has divided a gradient by its scale since its last update.
enum class Unscaling : std::uint8_t {
  pending,
  done,
  mixed,  ///< It has, and then a backward has added to the gradient.
};

/// Says whether an optimizer may use a gradient. Clearing the gradient resets it.
struct GradientHealth {
  SkipFlagList skip_flag{};  ///< Null on the CPU, where a fault throws at once.
  bool is_spoiled = false;   ///< A backward failed, and may have left part of a gradient.
  /// On a GPU, the latest abort from before the first backward that added to the gradient. A later
  /// abort voids the gradient.
  std::optional<AbortNumber> last_abort{};
  /// What the forward passes behind the gradient have changed since the last step. It may be null.
  std::shared_ptr<const UndoList> undos{};
  Unscaling unscaling = Unscaling::pending;

  /// Call before a backward pass adds to the gradient.
  void note_backward() {
    if (unscaling == Unscaling::done) unscaling = Unscaling::mixed;
  }
};

/// The place where a leaf's gradient is kept between backward and the optimizer.
class LOCKSTEP_VISIBLE GradientSink {
 public:
  virtual ~GradientSink() = default;

  /// Returns the stored gradient, which is undefined if there is none. One that is scattered
  /// over the replicas is gathered first, so `has_gradient` is the cheaper question.
  virtual Array gradient() const = 0;
  virtual bool has_gradient() const { return gradient().defined(); }
  /// Returns memory that a kernel may write the next gradient to, so that `accumulate` has nothing
  /// to copy. It is undefined if the sink offers none.
  virtual Array destination() const { return {}; }
  /// Takes the gradient of one backward, with the leaf's shape and type. `may_keep` says that
  /// nothing else uses its memory.
  virtual void accumulate(const Array& term, bool may_keep) = 0;
  /// Drops the gradient and resets its health.
  virtual void clear() = 0;
  virtual GradientHealth& health() = 0;
};

/// The leaf node of a parameter, or of any tensor that asked for its gradient. It is its own sink,
/// with the gradient in an array of its own, unless `external_sink` is set.
struct AccumulateGrad final : Node, private GradientSink {
  explicit AccumulateGrad(const Array& value) {
    operation = "leaf";
    order.index = next_sequence_nr();
    describe(value);
  }

  /// Takes the shape, layout and device of the gradient from the tensor's values.
  void describe(const Array& value) {
    first_result = ResultInfo{value.shape, wide(value.dtype), value.device()};
    strides = dense_strides_like(value);
  }

  GradientSink& sink() {
    return external_sink != nullptr ? *external_sink : static_cast<GradientSink&>(*this);
  }

  /// The gradient is laid out like the value, so that an optimizer can treat both as flat.
  Shape strides{};
  mutable Array own_gradient{};
  /// Gathers `own_gradient`, if that was scattered when the tensor's wrapper went.
  mutable std::function<Array()> gather_gradient{};
  GradientHealth own_health{};
  /// The sharded optimizer that trains the tensor, if there is one.
  std::weak_ptr<const void> sharded_by{};
  /// An external sink's memory does not follow the tensor to another device.
  std::unique_ptr<GradientSink> external_sink{};
  bool is_made_in_replica = sharded_replica() != nullptr;
  /// Set on every copy of a parameter but the first when its last wrapper goes. Nothing would read
  /// such a copy's gradient, so a pass that reaches it throws.
  bool is_orphan = false;
  /// Set from a load into a tensor of reduced precision until an optimizer makes its master
  /// weights. It holds the file's values in host memory, or is undefined if the tensor has all
  /// their digits.
  std::optional<Array> loaded_values{};
  std::uint64_t cloned_from = 0;  ///< The `order.index` of the leaf that this is a clone of, or 0.

 private:
  Array gradient() const override {
    if (gather_gradient) own_gradient = gather_gradient();
    gather_gradient = nullptr;
    return own_gradient;
  }
  bool has_gradient() const override { return own_gradient.defined() || gather_gradient; }

  void accumulate(const Array& term, bool may_keep) override {
    const auto& [shape, dtype, device] = first_result;
    if (gradient().defined()) {
      const Array near = term.device() == device ? term : transferred(term, device);
      own_gradient.storage->begin_write();
      map_into<math::Add>(own_gradient, own_gradient, near);
    } else if (may_keep && term.device() == device && has_strides(term, strides)) {
      own_gradient = with_strides(term, strides);
    } else {
      const Array fresh = empty_array(shape, strides, dtype, device);
      copy_array(fresh, term);
      own_gradient = fresh;
    }
    own_gradient.storage->account().set_purpose(Purpose::gradient);
  }

  void clear() override {
    // The user may keep the array, so its memory stops counting as a gradient. That is not so for a
    // part of a former external sink's memory, whose other parts may still hold gradients.
    if (own_gradient.defined() && extent_bytes(own_gradient) == own_gradient.storage->bytes()) {
      own_gradient.storage->account().set_purpose(Purpose::other);
    }
    own_gradient = {};
    gather_gradient = nullptr;
    own_health = {};
  }

  GradientHealth& health() override { return own_health; }
};

}  // namespace lockstep::detail
