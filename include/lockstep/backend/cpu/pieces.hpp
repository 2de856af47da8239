#pragma once

#include <algorithm>

#include "lockstep/backend/cpu/copy.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail::cpu {

/// A few buffers of this many elements stay in the L1 cache together.
inline constexpr Index piece_size = 1024;

/// Calls `visit(first, count)` for the pieces that make up `total` elements.
template <class Visit>
void for_each_piece(Index total, const Visit& visit) {
  for (Index first = 0; first < total; first += piece_size) {
    visit(first, std::min(piece_size, total - first));
  }
}

/// Lets a loop over T, which is float or double, read or write a dense array of reals a piece at a
/// time. A type of reduced precision passes through a buffer, so unlike `WideInput` and
/// `WideOutput` this needs no copy of the whole array.
template <class T>
class Pieces {
 public:
  explicit Pieces(const View& view)
      : view_(view),
        load_(mover(dtype_of<T>, view.dtype)),
        store_(mover(view.dtype, dtype_of<T>)) {}

  /// Returns the `count` elements from `first` on, which are valid until the next call.
  const T* read(Index first, Index count) {
    if (view_.dtype == dtype_of<T>) return view_.as<T>() + first;
    load_(buffer_, 1, element_at(view_, first), 1, count);
    return buffer_;
  }

  /// Calls `compute(T* values)`, which must set all the `count` elements from `first` on.
  template <class Compute>
  void write(Index first, Index count, const Compute& compute) {
    const bool is_direct = view_.dtype == dtype_of<T>;
    compute(is_direct ? view_.as<T>() + first : buffer_);
    if (!is_direct) store_(element_at(view_, first), 1, buffer_, 1, count);
  }

 private:
  alignas(64) T buffer_[piece_size];
  const View& view_;
  Mover load_;
  Mover store_;
};

}  // namespace lockstep::detail::cpu
