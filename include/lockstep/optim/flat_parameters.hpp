#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "lockstep/optim/optimizer_core.hpp"
#include "lockstep/optim/param_state.hpp"

namespace lockstep::detail {

/// Keeps an optimizer's state with the first copy of each parameter alone.
inline std::vector<ShardRange> first_copy_only(std::int64_t numel, int /*copies*/) {
  return {ShardRange{0, 0, numel}};
}

/// Returns the only element of an array of any type, and waits for it.
inline double first_value(const Array& array) {
  double value = 0;
  read_values(converted(array, array.strides, DType::float64), &value);
  return value;
}

/// Treats the parameters of an optimizer's only group as one vector on their first device, and does
/// arithmetic on such vectors. Each parameter's state is a view of its stretch of a vector, so
/// checkpoints, moves and master weights work as for any optimizer.
class FlatParameters {
 public:
  explicit FlatParameters(OptimizerCore& core)
      : core_(core),
        dtype_(wide(members().front().parameter.dtype())),
        device_(members().front().parameter.device()) {
    for (const ParamState& member : members()) {
      const Array& weight = member.parameter.array();
      if (wide(weight.dtype) != dtype_ || weight.device() != device_) {
        fail(core.name, ": '", weight.storage->label, "' is trained as ", wide(weight.dtype),
             " on ", weight.device(), ", but the first parameter as ", dtype_, " on ", device_,
             "; give all the same type and first device");
      }
      size_ += weight.numel();
    }
    scratch_ = empty_array(size_, dtype_, device_);
    count_ = full_array({}, 0, DType::int64, device_);
  }

  /// Returns the weights, or the master weights where there are any. It comes before all other
  /// uses.
  Array weights() {
    for (ParamState& member : members()) {
      before_read(member.parameter.array());
      const Scoped purpose(allocation_purpose(), Purpose::state);
      member.prepare(copies_of(member.parameter), first_copy_only, 0);
      member.shards.front().arrays.resize(core_.method->state_names().size());
    }
    return joined([](const ParamState& member) {
      const Array& master = member.shards.front().master;
      return master.defined() ? master : member.parameter.array();
    });
  }

  /// Writes the first copies. The other replicas get the values before they next use them.
  void set_weights(const Array& vector) {
    for_each_stretch(vector, [](ParamState& member, const Array& stretch) {
      begin_write_to_first(*member.parameter.array().storage);
      copy_array(member.parameter.array(), stretch);
      if (member.shards.front().master.defined()) copy_array(member.shards.front().master, stretch);
    });
  }

  /// A parameter that has no gradient gives zeros.
  Array gradient() {
    return joined([](const ParamState& member) {
      const Array own = gradient_of(member.parameter);
      if (own.defined()) before_read(own);
      return own;
    });
  }

  /// Returns one vector of the state, or nothing if it has never been set. It is copied only after
  /// a load or a move has given the parameters separate arrays.
  Array state(std::size_t index) {
    const auto own = [index](const ParamState& member) {
      return member.shards.front().arrays[index];
    };
    const Array first = own(members().front());
    bool is_joined = true;
    for (const ParamState& member : members()) {
      if (!own(member).defined()) return {};
      is_joined = is_joined && own(member).storage == first.storage;
    }
    return is_joined ? relabelled(first, size_) : joined(own);
  }

  void set_state(std::size_t index, const Array& vector) {
    if (vector.defined()) vector.storage->account().set_purpose(Purpose::state);
    for_each_stretch(vector, [index](ParamState& member, const Array& stretch) {
      member.shards.front().arrays[index] = stretch;
    });
  }

  /// Computes `sum += factor * vector` in one pass, which is what SGD's kernel does.
  void add_scaled(const Array& sum, double factor, const Array& vector) const {
    const UpdateEntry entry{.weight = sum.data,
                            .grad = vector.data,
                            .steps = count_.as<std::int64_t>(),
                            .count = size_};
    sum.queue().update(dtype_, UpdateRule{.lr = -factor}, {&entry, 1}, nullptr);
  }

  Array scaled(const Array& vector, double factor) const {
    const Array result = empty_array_like(vector, dtype_);
    map_into<math::Mul>(result, vector, Scalar(factor));
    return result;
  }

  /// These two wait for the device. `kind` gives the sum or the maximum of the magnitudes.
  double dot(const Array& a, const Array& b) const {
    map_into<math::Mul>(scratch_, a, b);
    return reduced_scratch(Reduce::sum);
  }
  double magnitude(Reduce kind, const Array& vector) const {
    map_into<math::Abs>(scratch_, vector);
    return reduced_scratch(kind);
  }

  std::vector<ParamState>& members() const { return core_.groups.front().members; }

 private:
  double reduced_scratch(Reduce kind) const {
    if (size_ == 0) return 0;
    const Array result = empty_array(1, dtype_, device_);
    result.queue().reduce(kind, result, scratch_);
    return first_value(result);
  }

  void for_each_stretch(const Array& vector,
                        const std::function<void(ParamState&, const Array&)>& visit) const {
    std::int64_t offset = 0;
    for (ParamState& member : members()) {
      const Array& weight = member.parameter.array();
      Array stretch = narrowed(vector, 0, offset, weight.numel());
      stretch.shape = weight.shape;
      stretch.strides = dense_strides_like(weight);
      visit(member, stretch);
      offset += weight.numel();
    }
  }

  Array joined(const std::function<Array(const ParamState&)>& array_of) const {
    const Array vector = empty_array(size_, dtype_, device_);
    for_each_stretch(vector, [&](const ParamState& member, const Array& stretch) {
      const Array own = array_of(member);
      return own.defined() ? copy_array(stretch, own) : stretch.queue().fill(stretch, 0);
    });
    return vector;
  }

  OptimizerCore& core_;
  DType dtype_;
  Device device_;
  std::int64_t size_ = 0;
  Array scratch_;
  Array count_;  ///< SGD's kernel counts its calls here.
};

}  // namespace lockstep::detail
