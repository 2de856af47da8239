#pragma once

#include <charconv>
#include <concepts>
#include <map>
#include <string>
#include <system_error>
#include <type_traits>
#include <utility>

#include "lockstep/core/error.hpp"

namespace lockstep {

/// What a `State` holds: a bool, an integer, a real number or text.
template <class T>
concept StateValue = std::is_arithmetic_v<T> || std::same_as<T, std::string>;

/// Named values that represent an object in a checkpoint. Each value is held as text. A number is
/// written with the fewest digits that read back bit for bit.
class State {
 public:
  /// Adds or replaces a value, and returns this object, so that calls can be chained.
  State& set(std::string name, std::string text);

  template <class T>
    requires std::is_arithmetic_v<T>
  State& set(std::string name, T number) {
    if constexpr (std::same_as<T, bool>) {
      return set(std::move(name), number ? "true" : "false");
    } else {
      char digits[64];
      char* end = std::to_chars(digits, digits + sizeof digits, number).ptr;
      return set(std::move(name), std::string(digits, end));
    }
  }

  /// Tells whether there is a value of this name.
  bool contains(const std::string& name) const { return values_.contains(name); }

  /// Returns a value's text. Throws `CheckpointError` if there is no such value.
  const std::string& at(const std::string& name) const;

  /// Returns a value as a `T`. Throws `CheckpointError` if it is missing or a `T` cannot hold it.
  template <StateValue T>
  T get(const std::string& name) const {
    const std::string& text = at(name);
    if constexpr (std::same_as<T, std::string>) {
      return text;
    } else if constexpr (std::same_as<T, bool>) {
      if (text != "true" && text != "false") refuse(name, "true or false");
      return text == "true";
    } else {
      T number{};
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
      if (error != std::errc{} || end != text.data() + text.size()) {
        refuse(name, std::integral<T> ? "an integer that fits its variable" : "a real number");
      }
      return number;
    }
  }

  /// `begin` and `end` iterate over pairs of name and text, in the order of the names.
  auto begin() const { return values_.begin(); }
  auto end() const { return values_.end(); }

  /// Returns the values whose names start with `prefix`, with the prefix removed.
  State under(const std::string& prefix) const;

 private:
  [[noreturn]] void refuse(const std::string& name, const char* expected) const {
    detail::fail<CheckpointError>("the saved value '", name, "' is '", at(name), "', which is not ",
                                  expected, "; load it into the type that it was saved from");
  }

  std::map<std::string, std::string> values_;
};

/// What `save_checkpoint` and `load_checkpoint` ask of a loader, or of any class of the user's.
/// `load_state_dict` throws to refuse a state. It is also called with the object's own earlier
/// state, to undo a load that another part refused.
template <class Part>
concept Stateful = requires(Part& part, const State& state) {
  { std::as_const(part).state_dict() } -> std::convertible_to<State>;
  part.load_state_dict(state);
};

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/io/state-inl.hpp"
#endif
