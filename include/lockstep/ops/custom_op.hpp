#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/ops/operands.hpp"

// Lets a user define an operation by its forward and backward functions.
namespace lockstep {

/// The options of `custom_op`.
struct CustomOpOptions {
  /// Promises that each row of the result depends only on the same row of the sharded inputs, and
  /// that the rows stay in the same dimension. Without this promise, a replica cannot use the
  /// result as a shard of the batch.
  bool is_rowwise = false;
};

namespace detail {

/// Returns a copy of `name` that is never freed. Nodes and shardings hold an operation's name as a
/// plain pointer, and may outlive the `CustomOp`.
LOCKSTEP_VISIBLE inline const char* interned_name(std::string_view name) {
  static std::mutex mutex;
  static auto* const names = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  return names->emplace(name).first->c_str();
}

/// Calls the user's backward function without its static types. `saved` holds the inputs, followed
/// by the result.
struct CustomGradients {
  virtual ~CustomGradients() = default;
  virtual std::vector<Var> operator()(const Var& gradient, const std::vector<Var>& saved) const = 0;
};

/// Gives the result of the user's forward function a sharding and a node in the graph. It returns a
/// new handle, because `result` may be one of the inputs.
Var finish_custom_op(const char* operation, const Var& result, const std::vector<Var>& inputs,
                     const CustomOpOptions& options, bool saves_result,
                     std::shared_ptr<const CustomGradients> gradients);

template <class Returned>
std::vector<Var> returned_gradients(const Returned& returned) {
  if constexpr (TensorLike<Returned>) {
    return {var(returned)};
  } else if constexpr (requires { returned.size(); }) {
    return vars_of(returned);
  } else {
    return std::apply([](const auto&... each) { return std::vector<Var>{var(each)...}; }, returned);
  }
}

template <class Function, class Y, class... Xs>
struct CustomGradientsOf final : CustomGradients {
  static constexpr bool takes_result =
      !std::is_invocable_v<const Function&, const Tensor<Y>&, const Tensor<Xs>&...>;

  explicit CustomGradientsOf(Function f) : function(std::move(f)) {}

  std::vector<Var> operator()(const Var& gradient, const std::vector<Var>& saved) const override {
    return call(typed<Y>(gradient), saved, std::index_sequence_for<Xs...>());
  }

  template <std::size_t... I>
  std::vector<Var> call(const Tensor<Y>& gradient, const std::vector<Var>& saved,
                        std::index_sequence<I...>) const {
    if constexpr (takes_result) {
      static_assert(std::is_invocable_v<const Function&, Tensor<Y>, Tensor<Xs>..., Tensor<Y>>,
                    "lockstep: a custom_op's backward takes (gradient, inputs...) or (gradient, "
                    "inputs..., result)");
      return returned_gradients(function(gradient, typed<Xs>(saved[I])..., typed<Y>(saved.back())));
    } else {
      return returned_gradients(function(gradient, typed<Xs>(saved[I])...));
    }
  }

  Function function;
};

}  // namespace detail

/// The operation that `custom_op` returns. Call it with the input tensors.
template <class Forward, class Backward>
class CustomOp {
 public:
  CustomOp(std::string_view name, Forward forward, Backward backward, CustomOpOptions options)
      : name_(detail::interned_name(name)),
        forward_(std::move(forward)),
        backward_(std::move(backward)),
        options_(options) {}

  template <class... Xs>
  auto operator()(const Tensor<Xs>&... inputs) const {
    auto result = [&] {
      const NoGrad no_grad;
      const detail::Composite composite(name_);
      const detail::Scoped raw_reads(detail::context().has_read_raw_values, false);
      return forward_(inputs...);
    }();
    static_assert(detail::TypedTensor<decltype(result)>,
                  "lockstep: a custom_op's forward returns one Tensor");
    using Y = typename decltype(result)::value_type;
    using Gradients = detail::CustomGradientsOf<Backward, Y, Xs...>;
    return detail::typed<Y>(detail::finish_custom_op(
        name_, detail::var(result), {detail::var(inputs)...}, options_, Gradients::takes_result,
        std::make_shared<const Gradients>(backward_)));
  }

 private:
  const char* name_;
  Forward forward_;
  Backward backward_;
  CustomOpOptions options_;
};

/// Makes a differentiable operation. `forward(inputs...)` returns a tensor, and runs without
/// recording a graph. `backward(gradient, inputs...)`, or `backward(gradient, inputs..., result)`,
/// gets a contiguous gradient and returns the gradient of each input, as one tensor or as a tuple,
/// array or vector of tensors. An undefined tensor means that an input has no gradient.
///
/// Second derivatives work if `backward` uses only lockstep's operations, and throw otherwise.
/// Replicas call both functions from several threads at once. See
/// docs/cuda-project.md#your-own-kernels.
/// ```cpp
/// auto cube = ls::custom_op(
///     "cube", [](const ls::Tensor<float>& in) { return in * in * in; },
///     [](const ls::Tensor<float>& g, const ls::Tensor<float>& in) { return 3 * g * in * in; },
///     {.is_rowwise = true});
/// ```
template <class Forward, class Backward>
CustomOp<Forward, Backward> custom_op(std::string_view name, Forward forward, Backward backward,
                                      const CustomOpOptions& options = {}) {
  return {name, std::move(forward), std::move(backward), options};
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/custom_op-inl.hpp"
#endif
