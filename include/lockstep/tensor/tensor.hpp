#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/autograd/primitives.hpp"
#include "lockstep/distributed/backward.hpp"
#include "lockstep/distributed/collectives.hpp"
#include "lockstep/tensor/writes.hpp"

// This folder has the typed tensors that users hold. `Tensor<T>` is a thin handle on a `Var`, so an
// operation is compiled once for all element types. `Parameter<T>` and `Buffer<T>` add a role, by
// which modules and wrappers find their state.
namespace lockstep {

class AnyTensor;
template <class T>
class Tensor;

namespace detail {

/// `var(tensor)` returns the untyped handle. It is an object and not a function, so that
/// argument-dependent lookup never finds `lockstep::var`, the variance, in its place.
struct VarOf {
  inline const Var& operator()(const AnyTensor& tensor) const;
};
inline constexpr VarOf var{};
inline Var& mutable_var(AnyTensor& tensor);

template <class T>
Tensor<T> typed(Var value) {
  Tensor<T> tensor;
  mutable_var(tensor) = std::move(value);
  return tensor;
}

/// Copies the elements to the host in row-major order, and waits for them.
void read_values(const Array& array, void* host);

}  // namespace detail

/// A tensor whose element type is known only at run time, and the base of `Tensor<T>`. Copying a
/// handle shares the tensor.
class AnyTensor {
 public:
  bool defined() const { return var_.defined(); }
  Shape shape() const { return var_.shape(); }
  /// Strides count elements, not bytes.
  Shape strides() const { return var_.array().strides; }
  int dim() const { return var_.dims(); }
  std::int64_t size(std::int64_t d) const {
    return var_.shape()[detail::checked_dim("size", d, var_.dims())];
  }
  std::int64_t numel() const { return var_.numel(); }
  Device device() const { return var_.device(); }
  DType dtype() const { return var_.dtype(); }
  bool is_contiguous() const { return detail::is_row_major(var_.array()); }
  bool requires_grad() const { return var_.requires_grad(); }

  /// Freezes a leaf, or asks for its gradient, on all its copies.
  AnyTensor requires_grad(bool wanted) const {
    detail::set_requires_grad(var_, wanted);
    return *this;
  }

  /// Returns the same tensor with a static type. Throws if it holds another type.
  template <Element T>
  Tensor<T> as() const {
    if (dtype() != detail::dtype_of<T>) {
      detail::fail("as: the tensor holds ", dtype(), ", not ", detail::dtype_of<T>,
                   "; ask for its own type, then convert with cast");
    }
    return detail::typed<T>(var_);
  }

 protected:
  friend struct detail::VarOf;
  friend detail::Var& detail::mutable_var(AnyTensor& tensor);

  detail::Var var_;
};

namespace detail {

inline const Var& VarOf::operator()(const AnyTensor& tensor) const { return tensor.var_; }
inline Var& mutable_var(AnyTensor& tensor) { return tensor.var_; }

template <class Tensors>
std::vector<Var> vars_of(const Tensors& tensors) {
  std::vector<Var> values;
  values.reserve(tensors.size());
  for (const AnyTensor& tensor : tensors) values.push_back(detail::var(tensor));
  return values;
}

template <class T>
std::vector<Tensor<T>> typed_list(std::vector<Var> values) {
  std::vector<Tensor<T>> tensors;
  tensors.reserve(values.size());
  for (Var& value : values) tensors.push_back(typed<T>(std::move(value)));
  return tensors;
}

}  // namespace detail

/// A strided array on one device, which remembers how it was computed. A default one is undefined.
template <class T>
class Tensor : public AnyTensor {
  static_assert(Element<T>,
                "lockstep: a Tensor holds float, double, bfloat16, std::int64_t, std::uint8_t or "
                "bool; use std::int64_t for labels and indices");

 public:
  using value_type = T;

  using AnyTensor::requires_grad;
  Tensor requires_grad(bool wanted) const {
    detail::set_requires_grad(var_, wanted);
    return *this;
  }

  /// Adds this number's gradient to that of every leaf it was computed from.
  void backward(const BackwardOptions& options = {}) const { detail::backward(var_, {}, options); }
  /// Does the same for a tensor of any shape, whose elements are weighted by `gradient`.
  template <std::derived_from<Tensor> Gradient>
  void backward(const Gradient& gradient, const BackwardOptions& options = {}) const {
    detail::backward(var_, detail::var(gradient), options);
  }

  /// The gradient is absent, not zero, until a backward reaches this leaf. That of bfloat16 is
  /// float.
  std::optional<Tensor<detail::Wide<T>>> grad() const {
    const detail::Array gradient = detail::gradient_of(var_);
    if (!gradient.defined()) return std::nullopt;
    return detail::typed<detail::Wide<T>>(detail::detach(detail::Var(gradient)));
  }

  /// Returns the same memory, outside the graph.
  Tensor detach() const { return detail::typed<T>(detail::detach(var_)); }
  Tensor clone() const { return detail::typed<T>(detail::clone(var_)); }
  /// These two return the tensor itself if there is nothing to do.
  Tensor contiguous() const { return detail::typed<T>(detail::contiguous(var_)); }
  Tensor to(Device place) const { return detail::typed<T>(detail::transfer(var_, place)); }

  /// Returns the only element, and waits for the device.
  T item() const {
    if (numel() != 1) {
      detail::fail<ShapeError>("item: a tensor of shape ", shape(), " is not a single number; ",
                               "reduce it first, or use to_vector()");
    }
    T value{};
    detail::read_values(var_.array(), &value);
    return value;
  }

  /// Returns the elements in row-major order, and waits for the device.
  std::vector<T> to_vector() const {
    // std::vector<bool> has no array of elements.
    std::vector<std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>> values(
        static_cast<std::size_t>(numel()));
    detail::read_values(var_.array(), values.data());
    if constexpr (std::same_as<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  /// Returns the address of the first element in the device's memory; the others follow
  /// `strides()`. Backward cannot detect a write through it. A write to a parameter reaches the
  /// other replicas before they next use it.
  T* data() const {
    detail::context().has_read_raw_values = true;
    detail::note_raw_access(var_);
    detail::expose(var_.array());
    return var_.array().template as<T>();
  }

  // Writes in place have no gradient. `value` is a tensor or a number.
  Tensor fill_(detail::Scalar value) const {
    detail::fill_in_place("fill_", var_, value);
    return *this;
  }
  Tensor zero_() const {
    detail::fill_in_place("zero_", var_, 0);
    return *this;
  }
  /// `source` may have any device and element type.
  Tensor copy_(const AnyTensor& source) const {
    detail::copy_in_place("copy_", var_, detail::var(source));
    return *this;
  }
  Tensor add_(const auto& value) const {
    return combine<detail::math::Add>("add_", detail::Linearity::sum, value);
  }
  Tensor sub_(const auto& value) const {
    return combine<detail::math::Sub>("sub_", detail::Linearity::sum, value);
  }
  Tensor mul_(const auto& value) const {
    return combine<detail::math::Mul>("mul_", detail::Linearity::product, value);
  }
  Tensor div_(const auto& value) const {
    return combine<detail::math::Div>("div_", detail::Linearity::quotient, value);
  }

  // These write in place if no gradient is involved. Otherwise they rebind this handle to a new
  // result.
  Tensor& operator+=(const auto& value) {
    return *this = rebinds(value) ? *this + value : add_(value);
  }
  Tensor& operator-=(const auto& value) {
    return *this = rebinds(value) ? *this - value : sub_(value);
  }
  Tensor& operator*=(const auto& value) {
    return *this = rebinds(value) ? *this * value : mul_(value);
  }
  Tensor& operator/=(const auto& value) {
    return *this = rebinds(value) ? *this / value : div_(value);
  }

 private:
  template <class F, class Value>
  Tensor combine(const char* operation, detail::Linearity linearity, const Value& value) const {
    static_assert(
        F::template accepts<T>,
        "lockstep: this element type has no such arithmetic; convert with cast<float>(x)");
    constexpr int function = detail::math::Functions::index_of<F>();
    if constexpr (Number<Value>) {
      static_assert(Floating<T> || std::integral<Value>,
                    "lockstep: an integer tensor cannot take a real number; use cast<float>(x)");
      detail::combine_in_place(operation, function, linearity, var_, {}, value);
    } else {
      static_assert(std::derived_from<Value, Tensor>,
                    "lockstep: the tensors' element types differ; convert one with cast<T>(x)");
      if (!value.defined()) {
        detail::fail(operation, ": the value is an undefined tensor; assign it one first");
      }
      detail::combine_in_place(operation, function, linearity, var_, detail::var(value), {});
    }
    return *this;
  }

  template <class Value>
  bool rebinds(const Value& value) const {
    if (var_->role != detail::Role::value || (var_.leaf() != nullptr && requires_grad())) {
      return false;
    }
    if constexpr (Number<Value>) {
      return detail::needs_graph({var_});
    } else {
      return detail::needs_graph({var_, detail::var(value)});
    }
  }
};

/// A tensor, a parameter or a buffer.
template <class X>
concept TensorLike = std::derived_from<X, AnyTensor>;

/// Converts the elements. Gradients flow between floating types.
template <Element To, class From>
Tensor<To> cast(const Tensor<From>& x) {
  return detail::typed<To>(detail::cast(detail::var(x), detail::dtype_of<To>));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/tensor/tensor-inl.hpp"
#endif
