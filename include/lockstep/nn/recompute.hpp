#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/autograd/kept_call.hpp"
#include "lockstep/nn/arguments.hpp"

namespace lockstep {
namespace detail {

/// Calls `first_run`, and has its nodes drop their values. `call` is a copy of what that runs, and
/// `callers_handles` are the tensors among the original's arguments.
void run_and_drop(std::unique_ptr<KeptCall> call, const std::vector<Var*>& callers_handles,
                  const std::function<void()>& first_run);

template <class... Values>
std::vector<Var*> handles_in(const Values&... values) {
  std::vector<Var*> handles;
  [[maybe_unused]] const auto add = [&handles](const AnyTensor& x) {
    handles.push_back(&mutable_var(const_cast<AnyTensor&>(x)));
  };
  (read_tensors(values, add), ...);
  return handles;
}

/// How a function or argument that was passed as `Passed&&` is kept: as a copy if it has one.
template <class Passed>
using KeptAs =
    std::conditional_t<std::is_copy_constructible_v<std::decay_t<Passed>>, std::decay_t<Passed>,
                       std::reference_wrapper<std::remove_reference_t<Passed>>>;

/// Returns a kept value with the constness and category of the original, so that a rerun chooses
/// the same overloads.
template <class Passed, class Kept>
decltype(auto) as_passed(Kept& kept) {
  if constexpr (!std::is_same_v<Kept, std::decay_t<Passed>>) {
    return kept.get();
  } else if constexpr (std::is_same_v<Kept, std::remove_cvref_t<Passed>>) {
    return static_cast<Passed&&>(kept);
  } else {
    return Kept(kept);  // An array or a function has become a pointer.
  }
}

/// Whether all bytes of a `T` belong to its value. Padding and an empty optional hold anything.
template <class T>
bool is_plain() {
#if __has_builtin(__builtin_clear_padding)
  // g++ says of every lambda that it has no unique representation.
  if constexpr (std::is_trivially_copyable_v<T> && sizeof(T) <= 512) {
    alignas(T) unsigned char bytes[sizeof(T)];
    for (unsigned char& byte : bytes) byte = 1;
    __builtin_clear_padding(reinterpret_cast<T*>(bytes));
    std::size_t kept = 0;
    for (const unsigned char byte : bytes) kept += byte;
    return kept == sizeof(T);
  } else
#endif
  {
    return std::has_unique_object_representations_v<T>;
  }
}

template <class T>
std::span<const std::byte> bytes_if_plain(const T& value) {
  if (!is_plain<T>()) return {};  // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
  return {reinterpret_cast<const std::byte*>(std::addressof(value)), sizeof(T)};
}

template <class Function, class... Arguments>
class KeptCallOf final : public KeptCall {
 public:
  explicit KeptCallOf(Function& function, Arguments&... arguments)
      : function_(function), arguments_(arguments...) {}

  std::unique_ptr<KeptCall> copy() const override {
    return std::unique_ptr<KeptCall>(new KeptCallOf(*this));
  }
  std::vector<Var*> tensors() override {
    return std::apply([](const auto&... kept) { return handles_in(kept...); }, arguments_);
  }
  void run() override {
    std::apply(
        [this](auto&... kept) {
          static_cast<void>(
              std::invoke(as_passed<Function&>(function_), as_passed<Arguments>(kept)...));
        },
        arguments_);
  }
  bool is_noexcept() const override { return std::is_nothrow_invocable_v<Function&, Arguments...>; }
  std::vector<std::span<const std::byte>> plain_bytes() const override {
    const auto list = [this](const auto&... kept) {
      return std::vector<std::span<const std::byte>>{bytes_if_plain(function_),
                                                     bytes_if_plain(kept)...};
    };
    return std::apply(list, arguments_);
  }

 private:
  KeptAs<Function> function_;
  std::tuple<KeptAs<Arguments>...> arguments_;
};

template <class Passed>
concept CanBeKept =
    std::is_lvalue_reference_v<Passed> || std::is_copy_constructible_v<std::decay_t<Passed>>;

template <class Function, class... Arguments>
auto recomputed(Function&& function, Arguments&&... arguments) {
  static_assert((CanBeKept<Function> && ... && CanBeKept<Arguments>),
                "lockstep: recompute keeps a copy of its function and arguments; give one that "
                "cannot be copied a name that lives until backward");
  const auto call = [&] { return std::invoke(function, std::forward<Arguments>(arguments)...); };
  if (!modes().record_graph) return call();
  std::unique_ptr<KeptCall> kept(new KeptCallOf<Function, Arguments...>(function, arguments...));
  if constexpr (std::is_void_v<decltype(call())>) {
    run_and_drop(std::move(kept), handles_in(arguments...), call);
  } else {
    std::optional<decltype(call())> result;
    run_and_drop(std::move(kept), handles_in(arguments...), [&] { result.emplace(call()); });
    return *std::move(result);
  }
}

/// A module's call operator takes anything, so its `forward` is asked.
template <class Function, class... Arguments>
concept CallableWith =
    (Module<std::remove_cvref_t<Function>> && requires(Function& f) {
      f.forward(std::declval<Arguments>()...);
    }) || (!Module<std::remove_cvref_t<Function>> && std::invocable<Function&, Arguments...>);

template <class... Arguments>
concept TensorsOrNumbers =
    ((TensorLike<std::remove_cvref_t<Arguments>> || Number<std::remove_cvref_t<Arguments>>) && ...);

}  // namespace detail

/// Returns `function(arguments...)`, but keeps none of the activations in between. Backward calls
/// the function again to get them, and gives the same bits as without `recompute`. This is
/// PyTorch's activation `checkpoint`.
///
///     for (auto& block : blocks) x = recompute(block, x, mask);
///
/// `function` is a module, a lambda or anything else that `std::invoke` takes, and may take and
/// return any types. It and the arguments are copied, and the copy of a tensor or module shares
/// their memory. Whatever a lambda captures by reference must live until backward, which the local
/// variables and arguments of `forward` do not.
///
/// Random draws repeat, and buffers and other tensors that the function writes change once. The
/// second run needs no communication, on any number of devices and processes. If it does something
/// else than the first, or reads a tensor that has changed since, backward throws. Under `NoGrad`
/// the function is only called.
template <class Function, class... Arguments>
  requires(!detail::TensorsOrNumbers<Arguments...> && detail::CallableWith<Function, Arguments...>)
auto recompute(Function&& function, Arguments&&... arguments) {
  return detail::recomputed(std::forward<Function>(function),
                            std::forward<Arguments>(arguments)...);
}

/// Does the same where all arguments are tensors or numbers. They are taken as constants, so that a
/// program's own function of this name is still preferred.
template <class Function, class... Arguments>
  requires(detail::TensorsOrNumbers<Arguments...> &&
           detail::CallableWith<Function, const Arguments&...>)
auto recompute(Function&& function, const Arguments&... arguments) {
  return detail::recomputed(std::forward<Function>(function), arguments...);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/nn/recompute-inl.hpp"
#endif
