#pragma once

#include <cstdint>
#include <span>
#include <type_traits>

#include "lockstep/replica/context.hpp"

namespace lockstep::detail {

/// Follows a run of a function that `recompute` was given. This is the part that needs no tensors;
/// autograd/recomputation.hpp explains the whole.
class LOCKSTEP_VISIBLE Replay {
 public:
  explicit Replay(bool repeats) : is_rerun(repeats) {}
  virtual ~Replay() = default;

  /// The first run notes `value` and returns it. A rerun returns what the first run had here.
  virtual std::uint64_t replayed(std::uint64_t value) = 0;
  /// Hears of a number from the host that goes into the next operation.
  virtual void on_number(double number) = 0;

  const bool is_rerun;  ///< Also set for a first run that is nested in a rerun.
};

/// Whether backward is running a part of the forward pass again. Nothing may then communicate, or
/// have an effect that the first run has had already.
inline bool is_recomputing() { return context().replay != nullptr && context().replay->is_rerun; }

/// Returns `flag`, or in a rerun what it was in the first run.
inline bool replayed_flag(bool flag) {
  return context().replay == nullptr ? flag : context().replay->replayed(flag ? 1 : 0) != 0;
}

/// Lets a rerun notice if an operation is given another number than in the first run.
inline void note_number(double number) {
  if (Replay* replay = context().replay) replay->on_number(number);
}

/// Does so for each of an operation's options: a number, a list, or a struct without padding.
template <class... Options>
void note_options(const Options&... options) {
  if (context().replay == nullptr) return;
  const auto note = []<class T>(const T& option) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      note_number(static_cast<double>(option));
    } else if constexpr (requires { option.begin(); }) {
      for (const auto& element : option) note_options(element);
    } else {
      static_assert(std::has_unique_object_representations_v<T>);
      for (const auto byte : std::as_bytes(std::span(&option, 1))) note_options(byte);
    }
  };
  (note(options), ...);
}

/// Guards what cannot be repeated, so that the first run fails and not backward.
inline void refuse_inside_recompute(const char* operation, const char* cure) {
  if (context().replay != nullptr) fail(operation, ": called inside recompute; ", cure);
}

}  // namespace lockstep::detail
