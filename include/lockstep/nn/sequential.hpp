#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

#include "lockstep/nn/activations.hpp"
#include "lockstep/nn/layer_state.hpp"

namespace lockstep {
namespace detail {

template <class Layer, class T>
concept TakesTensorOf = requires(Layer& layer, const Tensor<T>& x) { layer.forward(x); } ||
                        (!Module<Layer> && std::invocable<Layer&, const Tensor<T>&>);

/// Hides a layer's type, so that the type of a `Sequential` does not grow with its depth.
class AnyLayer {
 public:
  virtual ~AnyLayer() = default;

  virtual std::unique_ptr<AnyLayer> copy() const = 0;
  virtual void list(Inventory& inventory, const std::string& name) = 0;
  virtual AnyTensor run(const AnyTensor& x) = 0;
  /// Runs the layer with a fused ReLU. If the layer cannot fuse one, or has a hook, it does not
  /// run, and the result is undefined.
  virtual AnyTensor run_with_relu(const AnyTensor& x) = 0;
  virtual const std::type_info& type() const = 0;
  virtual void* address() = 0;
};

template <class Layer, class Input>
class LayerOf final : public AnyLayer {
 public:
  explicit LayerOf(Layer layer) : layer_(std::move(layer)) {}

  std::unique_ptr<AnyLayer> copy() const override {
    return std::unique_ptr<AnyLayer>(new LayerOf(*this));
  }
  void list([[maybe_unused]] Inventory& inventory,
            [[maybe_unused]] const std::string& name) override {
    if constexpr (Module<Layer>) inventory.add(name, layer_);
  }
  AnyTensor run(const AnyTensor& x) override {
    static_assert(TensorLike<std::decay_t<decltype(layer_(x.as<Input>()))>>,
                  "lockstep: a layer of a Sequential must return one tensor; wrap it in a module "
                  "that picks the one to pass on");
    return layer_(x.as<Input>());
  }
  AnyTensor run_with_relu([[maybe_unused]] const AnyTensor& x) override {
    if constexpr (fuses_relu<Layer>) {
      if (has_forward_hooks(layer_.lockstep_state)) return {};
      return layer_.forward_with_relu(x.as<Input>());
    } else {
      return {};
    }
  }
  const std::type_info& type() const override { return typeid(Layer); }
  void* address() override { return &layer_; }

 private:
  Layer layer_;
};

/// Owns layers of any types. Copying the list copies each layer.
class LayerList {
 public:
  LayerList() = default;
  LayerList(const LayerList& other);
  LayerList(LayerList&&) noexcept = default;
  LayerList& operator=(LayerList other) noexcept {
    layers_.swap(other.layers_);
    return *this;
  }
  ~LayerList() = default;

  std::size_t size() const { return layers_.size(); }
  void push_back(std::unique_ptr<AnyLayer> layer) { layers_.push_back(std::move(layer)); }

  void list(Inventory& inventory, const std::string& prefix) const;

  AnyTensor run(AnyTensor x) const;

  void* checked_address(std::size_t index, const std::type_info& type) const;

 private:
  std::vector<std::unique_ptr<AnyLayer>> layers_;
};

}  // namespace detail

namespace nn {

/// Runs its layers in order. A layer is a module or a function of one tensor, and its key is its
/// index. A ReLU that follows a linear, convolutional or batch-norm layer is fused into that layer.
/// `T` is deduced from the layers' parameters.
/// ```cpp
/// ls::nn::Sequential mlp{ls::nn::Linear<float>(784, 128), ls::nn::ReLU{},
///                        ls::nn::Linear<float>(128, 10)};
/// ```
template <Floating T = float>
class Sequential {
 public:
  Sequential() = default;
  template <class... Layers>
    requires(sizeof...(Layers) > 1 || ((!std::derived_from<Layers, Sequential> &&
                                        !std::derived_from<Layers, detail::MemberProbe>) &&
                                       ...))
  Sequential(Layers... layers) {
    (push_back(std::move(layers)), ...);
  }

  /// Appends a layer, and returns this module.
  template <class Layer>
  Sequential& push_back(Layer layer) {
    constexpr bool takes_reals = detail::TakesTensorOf<Layer, T>;
    static_assert(takes_reals || detail::TakesTensorOf<Layer, std::int64_t>,
                  "lockstep: a layer of a Sequential<T> must take one Tensor<T>, or indices; give "
                  "all layers the same element type");
    using Held = detail::LayerOf<Layer, std::conditional_t<takes_reals, T, std::int64_t>>;
    layers_.push_back(std::unique_ptr<detail::AnyLayer>(new Held(std::move(layer))));
    return *this;
  }

  /// Returns the number of layers.
  std::size_t size() const { return layers_.size(); }

  /// Returns the layer at `index`. Throws unless its type is exactly `Layer`.
  template <class Layer>
  Layer& at(std::size_t index) {
    return *static_cast<Layer*>(layers_.checked_address(index, typeid(Layer)));
  }
  template <class Layer>
  const Layer& at(std::size_t index) const {
    return *static_cast<const Layer*>(layers_.checked_address(index, typeid(Layer)));
  }

  /// `x` holds T, or indices if the first layer is an `Embedding`.
  template <class Input>
    requires std::same_as<Input, T> || std::same_as<Input, std::int64_t>
  Tensor<T> forward(const Tensor<Input>& x) const {
    return layers_.run(x).template as<T>();
  }

  void lockstep_list(detail::Inventory& inventory, const std::string& prefix) {
    layers_.list(inventory, prefix);
  }
  detail::Listed<Parameter<T>> lockstep_listed() const { return {}; }
  LOCKSTEP_DETAIL_MODULE_INTERFACE

 private:
  detail::LayerList layers_;
};

// Deduces T from the layers' parameters, or float if they have none. Without the constraint, nvcc
// would prefer the constructor to this guide and always deduce float.
template <class... Layers>
  requires(sizeof...(Layers) > 0)
Sequential(Layers...) -> Sequential<typename detail::ParameterOf<Layers...>::value_type>;

}  // namespace nn
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/sequential-inl.hpp"
#endif
