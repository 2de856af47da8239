#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <type_traits>

#include "lockstep/parallel/data_parallel_impl.hpp"

// How a call, with the types of its module, function and arguments, is handed to the untyped check.
// Every program that calls a wrapper compiles these templates, so they do as little as they can.
namespace lockstep::detail {

/// One run of a checked call, on copies of its module and arguments. The caller adds the arguments,
/// wraps a copy of the module, calls `begin`, runs the function, adds the result, and calls `end`.
class LOCKSTEP_VISIBLE Trial {
 public:
  virtual ~Trial() = default;

  /// Replaces an argument with the trial's own copy, or keeps a result for comparison.
  virtual void add_tensor(const std::string& name, Var& x) = 0;
  /// Numbers that are added in a row under one name form one list.
  virtual void add_number(const std::string& name, double value, DType dtype) = 0;
  virtual void add_text(const std::string& name, std::string_view text) = 0;
  /// Announces a `std::vector` of tensors or structures, whose entries follow.
  virtual void add_vector(const std::string& name) = 0;

  virtual DataParallelOptions options_for(const Inventory& module) = 0;
  virtual void begin(DataParallelImpl& wrapper) = 0;
  virtual void end(const Inventory& first_replica) = 0;
};

/// Adds every tensor and plain value in `value` to the trial, by name.
template <class T>
void add_values(Trial& trial, const std::string& name, T& value) {
  if constexpr (TensorLike<T>) {
    trial.add_tensor(name, mutable_var(value));
  } else if constexpr (Floating<T>) {
    trial.add_number(name, static_cast<Wide<T>>(value), dtype_of<T>);
  } else if constexpr (Number<T> || std::is_enum_v<T>) {
    trial.add_number(name, static_cast<double>(value),
                     std::is_floating_point_v<T> ? DType::float64 : DType::int64);
  } else if constexpr (std::same_as<T, std::string> || std::same_as<T, std::string_view>) {
    trial.add_text(name, value);
  } else if constexpr (std::same_as<T, const char*>) {
    if (value != nullptr) trial.add_text(name, value);
  } else if constexpr (std::same_as<T, Shape> || std::same_as<T, Pair>) {
    trial.add_text(name, concat(value));
  } else if constexpr (SampleVector<T>) {
    if constexpr (PlainValue<typename T::value_type>) {
      for (std::size_t i = 0; i < value.size(); ++i) {
        typename T::value_type entry = value[i];
        add_values(trial, name, entry);
      }
    } else {
      trial.add_vector(name);
      for (std::size_t i = 0; i < value.size(); ++i) {
        add_values(trial, concat(name, "[", i, "]"), value[i]);
      }
    }
  } else if constexpr (!PlainValue<T>) {
    visit_members(value, [&](const std::string& part, auto& member) {
      add_values(trial, name + part, member);
    });
  }
}

/// A reference to a function that runs one trial of a call.
struct CheckedCall {
  template <class Function>
  explicit CheckedCall(const Function& function)
      : closure(&function),
        run([](const void* own, Trial& trial) { (*static_cast<const Function*>(own))(trial); }) {}

  const void* closure;
  /// It also tells a wrapper's calls apart, since each function and argument list has its own.
  void (*run)(const void* closure, Trial& trial);
};

}  // namespace lockstep::detail
