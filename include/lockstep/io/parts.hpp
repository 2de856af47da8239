#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>

#include "lockstep/io/damage.hpp"
#include "lockstep/io/state.hpp"
#include "lockstep/io/weights.hpp"
#include "lockstep/optim/averaged_model.hpp"
#include "lockstep/optim/grad_scaler.hpp"
#include "lockstep/optim/plateau.hpp"
#include "lockstep/optim/schedule.hpp"

// Turns each argument of `save_checkpoint` or `load_checkpoint` into a `Part`, which hides its
// type.
namespace lockstep {

/// The result of `named`.
template <class T>
struct Named {
  std::string label;  ///< The part's name in the checkpoint.
  T part;             ///< A reference, unless it was made from a temporary.
};

/// Gives a part of a checkpoint a label, so that its place among the arguments
/// does not matter: `save_checkpoint(path, net, sgd, named("epoch", epoch))`.
template <class T>
Named<T> named(std::string label, T&& part) {
  return {std::move(label), std::forward<T>(part)};
}

namespace detail::io {

/// One argument of a save or load. It refers to the argument, and must not outlive it.
struct Part {
  std::string label{};
  bool is_named = false;
  std::string kind{};  ///< A saved part loads only into a part of the same kind.
  Inventory tensors{};
  OptimizerCore* optimizer = nullptr;
  /// These write the part's values to the metadata under `key`, and read them back. They are empty
  /// for a module, a tensor and an optimizer.
  std::function<void(State& metadata, const std::string& key)> store{};
  std::function<void(const State& metadata, const std::string& key)> restore{};
};

/// `module` lists the average's own module.
Part average_part(WeightAverage& average, const Inventory& module);
Part plateau_part(PlateauProgress& progress);
Part scaler_part(optim::GradScaler& scaler);

inline void store_state(State& metadata, const std::string& key, const State& state) {
  for (const auto& [name, text] : state) metadata.set(concat(key, ".", name), text);
}

template <class T>
inline constexpr bool is_named = false;
template <class T>
inline constexpr bool is_named<Named<T>> = true;

/// Sets `store` for a part that lives in the metadata, and also `restore` unless the object is
/// const.
template <class T>
void bind_values(Part& part, T& object) {
  using Plain = std::remove_const_t<T>;
  part.store = [&object](State& metadata, const std::string& key) {
    if constexpr (std::derived_from<Plain, optim::Schedule>) {
      metadata.set(key + ".steps", object.steps());
    } else if constexpr (Stateful<Plain>) {
      store_state(metadata, key, object.state_dict());
    } else if constexpr (std::same_as<Plain, State>) {
      store_state(metadata, key, object);
    } else {
      metadata.set(key, object);
    }
  };
  if constexpr (!std::is_const_v<T>) {
    part.restore = [&object](const State& metadata, const std::string& key) {
      if constexpr (std::derived_from<Plain, optim::Schedule>) {
        object.resume_at(checked_steps(key, metadata.get<std::int64_t>(key + ".steps")));
      } else if constexpr (Stateful<Plain>) {
        object.load_state_dict(metadata.under(key + "."));
      } else if constexpr (std::same_as<Plain, State>) {
        object = metadata.under(key + ".");
      } else {
        object = metadata.get<Plain>(key);
      }
    };
  }
}

template <class T>
Part part_of(T& object) {
  using Plain = std::remove_const_t<T>;
  Part part;
  if constexpr (is_named<Plain>) {
    if constexpr (std::is_const_v<T>) {
      part = part_of(std::as_const(object.part));
    } else {
      part = part_of(object.part);
    }
    part.label = object.label;
    part.is_named = true;
  } else if constexpr (requires { detail::average_of(object); }) {
    part = average_part(detail::average_of(object), saved_inventory(object));
  } else if constexpr (std::derived_from<Plain, optim::ReduceLROnPlateau>) {
    part = plateau_part(progress_of(const_cast<Plain&>(object)));
  } else if constexpr (std::derived_from<Plain, optim::GradScaler>) {
    part = scaler_part(const_cast<Plain&>(object));
  } else if constexpr (Module<Plain> || Wrapper<Plain>) {
    part = Part{.label = "model", .kind = "module", .tensors = saved_inventory(object)};
  } else if constexpr (TensorLike<Plain>) {
    part = Part{.label = "tensor", .kind = "tensor"};
    part.tensors.tensors.push_back({"value", &mutable_var(const_cast<Plain&>(object))});
  } else if constexpr (std::derived_from<Plain, optim::Optimizer>) {
    part = Part{
        .label = "optimizer", .kind = core_of(object)->name, .optimizer = core_of(object).get()};
  } else if constexpr (std::derived_from<Plain, optim::Schedule>) {
    part = Part{.label = "schedule", .kind = object.name()};
    bind_values(part, object);
  } else if constexpr (Stateful<Plain> || std::same_as<Plain, State>) {
    part.label = part.kind = Stateful<Plain> ? "object" : "state";
    bind_values(part, object);
  } else {
    static_assert(StateValue<Plain> || std::constructible_from<std::string, T&>,
                  "lockstep: a checkpoint holds modules, optimizers, schedules, loaders, tensors, "
                  "numbers, strings and a State; give another class state_dict() const and "
                  "load_state_dict(const State&)");
    part.label = part.kind = "value";
    bind_values(part, object);
  }
  return part;
}

/// Whether `load_checkpoint` can leave its result in an argument of this type.
template <class T>
inline constexpr bool is_writable =
    std::is_lvalue_reference_v<T> && !std::is_const_v<std::remove_reference_t<T>>;
template <class T>
inline constexpr bool is_writable<Named<T>> = is_writable<T>;

}  // namespace detail::io
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/io/parts-inl.hpp"
#endif
