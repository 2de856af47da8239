#pragma once

#include <functional>
#include <memory>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include "lockstep/nn/inventory.hpp"

namespace lockstep {
namespace detail {

/// The type as which hooks get a module's output. All kinds of tensor become one.
template <class Output>
using HookedOutput = std::conditional_t<TensorLike<std::remove_cvref_t<Output>>, AnyTensor,
                                        std::remove_cvref_t<Output>>;

/// Returns the hook's only owner. `call` takes the address of an output of the given type.
std::shared_ptr<void> add_forward_hook(const ModuleState& state, const std::type_info& module,
                                       const std::type_info& output,
                                       std::function<void(const void*)> call);
bool has_forward_hooks(const ModuleState& state);
/// Throws if a hook takes another type, or was made outside the calling replica.
void run_forward_hooks(const ModuleState& state, const std::type_info& type, const void* output);

template <class Result, class Output>
std::remove_cvref_t<Output> only_parameter_of(const std::function<Result(Output)>& function);

}  // namespace detail

namespace nn {

/// While this lives, each call of a module ends with `function(output)`. The output is part of the
/// graph, and a `Sequential` fuses no ReLU that would hide it. With a wrapper, make the hook inside
/// `run`, on the replica's own module; it then gets that replica's rows. Unlike PyTorch's hooks, it
/// only reads the output. See docs/optimizers.md#reading-an-inner-modules-output.
class [[nodiscard]] ForwardHook {
 public:
  /// `function` names the output's type in its parameter, as in `[&](const Tensor<float>& y) {}`.
  template <Module M, class Function>
  ForwardHook(const M& module, Function function) {
    static_assert(
        requires { detail::only_parameter_of(std::function(function)); },
        "lockstep: a hook takes one parameter, with the type of the module's output and "
        "not auto, as in [&](const Tensor<float>& y)");
    using Output = decltype(detail::only_parameter_of(std::function(function)));
    using Seen = detail::HookedOutput<Output>;
    const auto call = [own = std::move(function)](const void* address) mutable {
      const Seen& output = *static_cast<const Seen*>(address);
      if constexpr (std::is_same_v<Seen, Output>) {
        own(output);
      } else {
        own(output.template as<typename Output::value_type>());
      }
    };
    hook_ = detail::add_forward_hook(module.lockstep_state, typeid(M), typeid(Seen), call);
  }
  ForwardHook(const ForwardHook&) = delete;
  ForwardHook& operator=(const ForwardHook&) = delete;
  ForwardHook(ForwardHook&&) = default;
  ForwardHook& operator=(ForwardHook&&) = default;
  ~ForwardHook() = default;

  /// Ends the hook early. Like the destructor, this may come after the module has gone.
  void remove() { hook_.reset(); }

 private:
  std::shared_ptr<void> hook_;
};

}  // namespace nn
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/forward_hook-inl.hpp"
#endif
