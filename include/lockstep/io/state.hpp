#pragma once

#include <charconv>
#include <concepts>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/core/error.hpp"

namespace lockstep {

/// What a `State` holds: a bool, an integer, a real number or text.
template <class T>
concept StateValue = std::is_arithmetic_v<T> || std::same_as<T, std::string>;

/// A few named values, by which an object is kept in a checkpoint. Numbers come back bit for bit.
class State {
 public:
  struct Entry {
    std::string name;
    std::string text;  ///< A number has the fewest digits that identify it.
    bool is_text;
  };

  State() = default;
  explicit State(std::vector<Entry> entries) : entries_(std::move(entries)) {}

  State& set(std::string_view name, std::string_view text) { return put(name, text, true); }

  template <class T>
    requires std::is_arithmetic_v<T>
  State& set(std::string_view name, T number) {
    if constexpr (std::same_as<T, bool>) {
      return put(name, number ? "true" : "false", false);
    } else {
      char digits[64];
      return put(name, {digits, std::to_chars(digits, digits + sizeof digits, number).ptr}, false);
    }
  }

  bool contains(std::string_view name) const { return index_of(name) < entries_.size(); }

  /// Throws `CheckpointError` if there is no such value, or if a `T` cannot hold it.
  template <StateValue T>
  T get(std::string_view name) const {
    const Entry& entry = at(name);
    const std::string& text = entry.text;
    if constexpr (std::same_as<T, std::string>) {
      if (!entry.is_text) refuse(entry, "text");
      return text;
    } else if constexpr (std::same_as<T, bool>) {
      if (entry.is_text || (text != "true" && text != "false")) refuse(entry, "true or false");
      return text == "true";
    } else {
      T number{};
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
      if (entry.is_text || error != std::errc{} || end != text.data() + text.size()) {
        refuse(entry, std::integral<T> ? "an integer that fits its variable" : "a real number");
      }
      return number;
    }
  }

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::size_t index_of(std::string_view name) const {
    std::size_t i = 0;
    while (i < entries_.size() && entries_[i].name != name) ++i;
    return i;
  }

  State& put(std::string_view name, std::string_view text, bool is_text) {
    const std::size_t i = index_of(name);
    if (i == entries_.size()) entries_.emplace_back();
    entries_[i] = {std::string(name), std::string(text), is_text};
    return *this;
  }

  const Entry& at(std::string_view name) const {
    if (!contains(name)) {
      detail::fail<CheckpointError>("the saved state has no value '", name,
                                    "'; load the parts that were saved, in their order");
    }
    return entries_[index_of(name)];
  }

  [[noreturn]] static void refuse(const Entry& entry, const char* expected) {
    detail::fail<CheckpointError>("the saved value '", entry.name, "' is ", entry.text,
                                  ", which is not ", expected,
                                  "; load it into the type that it was saved from");
  }

  std::vector<Entry> entries_;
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
