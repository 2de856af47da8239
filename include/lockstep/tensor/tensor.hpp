#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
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

namespace indexing {
struct TensorIndex;
}  // namespace indexing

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
  /// Tells whether the handle has a tensor. A default one has none, and stands for an argument that
  /// is left out.
  bool defined() const { return var_.defined(); }
  /// Returns the sizes. Inside a replica they are the shard's own, as are `size` and `numel`.
  Shape shape() const { return var_.shape(); }
  /// Returns the distance between neighbours along each dimension, in elements and not in bytes.
  Shape strides() const { return var_.array().strides; }
  /// Returns the number of dimensions, which is 0 for a single number.
  int dim() const { return var_.dims(); }
  /// Returns the size of dimension `d`, which counts from the end if it is negative. Inside a
  /// replica, `batch_size()` gives the number of samples in the whole batch.
  std::int64_t size(std::int64_t d) const {
    return var_.shape()[detail::checked_dim("size", d, var_.dims())];
  }
  /// Returns the number of elements.
  std::int64_t numel() const { return var_.numel(); }
  /// Returns the device that holds the elements.
  Device device() const { return var_.device(); }
  /// Returns the element type.
  DType dtype() const { return var_.dtype(); }
  /// Tells whether the elements lie in row-major order with no gaps.
  bool is_contiguous() const { return detail::is_row_major(var_.array()); }
  /// Tells whether backward computes a gradient for this tensor.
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
/// `T` is an `Element`. Copying a handle shares the tensor, and `const` on a handle does not
/// protect the elements.
template <class T>
class Tensor : public AnyTensor {
  static_assert(Element<T>,
                "lockstep: a Tensor holds float, double, bfloat16, float16, std::int64_t, "
                "std::uint8_t or bool; use std::int64_t for labels and indices");

 public:
  /// The element type.
  using value_type = T;

  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  /// Assigning to a named tensor rebinds that handle.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  ~Tensor() = default;

  using AnyTensor::requires_grad;
  /// Freezes a leaf, or asks for its gradient, on all its copies. It returns the tensor.
  Tensor requires_grad(bool wanted) const {
    detail::set_requires_grad(var_, wanted);
    return *this;
  }

  /// Adds this number's gradient to that of every leaf it was computed from. The gradients of a
  /// wrapper's parameters are summed over the replicas. Inside a replica it throws, so return the
  /// loss from `run`. It frees the graph unless `retain_graph` is set.
  void backward(const BackwardOptions& options = {}) const { detail::backward(var_, {}, options); }
  /// Does the same for a tensor of any shape, whose elements are weighted by `gradient`.
  template <std::derived_from<Tensor> Gradient>
  void backward(const Gradient& gradient, const BackwardOptions& options = {}) const {
    detail::backward(var_, detail::var(gradient), options);
  }

  /// Returns a leaf's gradient. That is absent, not zero, until a backward reaches the leaf, and
  /// after `zero_grad()`. The gradient of 16-bit reals is float.
  /// Under a sharded optimizer the first call after a backward gathers it from the replicas.
  std::optional<Tensor<detail::Wide<T>>> grad() const {
    const detail::Array gradient = detail::gradient_of(var_);
    if (!gradient.defined()) return std::nullopt;
    return detail::typed<detail::Wide<T>>(detail::detach(detail::Var(gradient)));
  }

  /// Returns the same memory, outside the graph.
  Tensor detach() const { return detail::typed<T>(detail::detach(var_)); }
  /// Returns a copy in new memory, through which gradients flow.
  Tensor clone() const { return detail::typed<T>(detail::clone(var_)); }
  /// Returns the elements in row-major memory, which is the tensor itself if they lie so already.
  Tensor contiguous() const { return detail::typed<T>(detail::contiguous(var_)); }
  /// Returns a copy on `place`, through which gradients flow, or the tensor itself if it is there.
  Tensor to(Device place) const { return detail::typed<T>(detail::transfer(var_, place)); }

  /// Returns the only element, and waits for the device. Inside a replica this is the shard's own
  /// value, and no sharding rule follows the number.
  T item() const {
    if (numel() != 1) {
      detail::fail<ShapeError>("item: a tensor of shape ", shape(), " is not a single number; ",
                               "reduce it first, or use to_vector()");
    }
    T value{};
    detail::read_values(var_.array(), &value);
    return value;
  }

  /// Returns the elements in row-major order, and waits for the device. Inside a replica they are
  /// the shard's own.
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

  // The members below have derivatives, so what is only declared here is defined in ops/: in
  // subscript.hpp, scatter.hpp and assignment.hpp. `value` is a tensor or a number.

  /// Takes integers, `Slice`s, `None`, `Ellipsis`, masks and tensors of indices, as in
  /// `x.index({0, Slice(1, None, 2), labels})`. The result is a view unless there is a tensor among
  /// them. A mask waits for the device, since its values decide the result's size. `x[i]`, with
  /// `[]`, takes one such entry. See docs/indexing.md, which also says what may index a replica's
  /// rows.
  Tensor index(std::initializer_list<indexing::TensorIndex> indices) const;
  Tensor index(const std::vector<indexing::TensorIndex>& indices) const;
  Tensor operator[](const indexing::TensorIndex& position) const&;
  Tensor operator[](const indexing::TensorIndex& position) &&;
  /// Writes `value`, broadcast to the shape that `index` would give, to those elements, or with
  /// `accumulate` adds it. Where indices repeat, the last value stays, or all are added in order.
  template <class Value>
  Tensor index_put_(std::initializer_list<indexing::TensorIndex> indices, const Value& value,
                    bool accumulate = false) const;
  template <class Value>
  Tensor index_put_(const std::vector<indexing::TensorIndex>& indices, const Value& value,
                    bool accumulate = false) const;
  /// Assigning to a temporary view, as in `x[i] = value`, writes to its elements.
  Tensor& operator=(const Tensor& value) &&;  // NOLINT(bugprone-unhandled-self-assignment)
  template <Number Value>
  Tensor& operator=(Value value) &&;

  /// `scatter_`, `scatter_add_` and `index_add_` are `scatter`, `scatter_add` and `index_add` in
  /// place.
  template <class Value>
  Tensor scatter_(std::int64_t dimension, const Tensor<std::int64_t>& positions,
                  const Value& value) const;
  template <class Value>
  Tensor scatter_add_(std::int64_t dimension, const Tensor<std::int64_t>& positions,
                      const Value& value) const;
  Tensor index_add_(std::int64_t dimension, const Tensor<std::int64_t>& positions,
                    const Tensor& source, detail::Scalar alpha = 1) const;

  /// `fill_` and `zero_` set every element. Like all members whose names end in `_`, they write in
  /// place, return the tensor, and are differentiable. See docs/indexing.md#writes-in-place.
  Tensor fill_(detail::Scalar value) const;
  Tensor zero_() const;
  /// Overwrites the elements with those of `source`, which is broadcast, and may have any device
  /// and element type.
  Tensor copy_(const AnyTensor& source) const;
  /// `add_`, `sub_`, `mul_` and `div_` do that arithmetic in place. `value` is a number, or a
  /// tensor that is broadcast to this one's shape. Sharding rule: elementwise.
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

  /// `+=`, `-=`, `*=` and `/=` write in place if no gradient is involved, and to a result of
  /// indexing or a temporary slice. Otherwise they rebind this handle to a new result, and unlike
  /// in PyTorch, other handles keep the old tensor. Sharding rule: elementwise.
  Tensor& operator+=(const auto& value) & {
    return *this = rebinds(value, false) ? *this + value : add_(value);
  }
  Tensor& operator-=(const auto& value) & {
    return *this = rebinds(value, false) ? *this - value : sub_(value);
  }
  Tensor& operator*=(const auto& value) & {
    return *this = rebinds(value, false) ? *this * value : mul_(value);
  }
  Tensor& operator/=(const auto& value) & {
    return *this = rebinds(value, false) ? *this / value : div_(value);
  }
  Tensor& operator+=(const auto& value) && {
    return *this = rebinds(value, true) ? *this + value : add_(value);
  }
  Tensor& operator-=(const auto& value) && {
    return *this = rebinds(value, true) ? *this - value : sub_(value);
  }
  Tensor& operator*=(const auto& value) && {
    return *this = rebinds(value, true) ? *this * value : mul_(value);
  }
  Tensor& operator/=(const auto& value) && {
    return *this = rebinds(value, true) ? *this / value : div_(value);
  }

 private:
  template <class F, class Value>
  Tensor combine(const char* operation, detail::Linearity linearity, const Value& value) const;
  template <class Value>
  bool rebinds(const Value& value, bool is_temporary) const;
};

/// A tensor, a parameter or a buffer.
template <class X>
concept TensorLike = std::derived_from<X, AnyTensor>;

/// Converts the elements. Gradients flow between floating types. Sharding rule: elementwise.
/// ```cpp
/// auto pixels = ls::cast<float>(y) / 255;
/// ```
template <Element To, class From>
Tensor<To> cast(const Tensor<From>& x) {
  return detail::typed<To>(detail::cast(detail::var(x), detail::dtype_of<To>));
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/tensor/tensor-inl.hpp"
#endif
