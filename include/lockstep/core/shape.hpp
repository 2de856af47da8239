#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <ostream>
#include <vector>

#include "lockstep/core/error.hpp"

namespace lockstep {

/// A tensor has at most this many dimensions.
inline constexpr int max_dims = 8;

/// A short list of sizes, strides or dimensions, stored without heap memory. A single integer
/// converts to a list of length one. So does a braced list, or a `std::vector` of integers. More
/// than `max_dims` entries are a `ShapeError`.
class Shape {
 public:
  /// The type of an entry.
  using value_type = std::int64_t;

  Shape() = default;
  Shape(std::initializer_list<std::int64_t> sizes) {
    for (const std::int64_t size : sizes) push_back(size);
  }
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  Shape(Integer size) {
    push_back(static_cast<std::int64_t>(size));
  }
  template <std::integral Integer>
  Shape(const std::vector<Integer>& sizes) {
    for (const Integer size : sizes) push_back(static_cast<std::int64_t>(size));
  }
  /// Copies the entries.
  operator std::vector<std::int64_t>() const { return {begin(), end()}; }

  /// Returns a list of `dims` entries that all are `value`.
  static Shape filled(int dims, std::int64_t value) {
    Shape shape;
    for (int d = 0; d < dims; ++d) shape.push_back(value);
    return shape;
  }

  /// `dims` and `size` both return the number of entries.
  int dims() const { return dims_; }
  std::size_t size() const { return static_cast<std::size_t>(dims_); }
  /// Tells whether there is no entry, as in the shape of a single number.
  bool empty() const { return dims_ == 0; }
  /// Returns entry `d`, counted from 0. The index is not checked, and may not be negative.
  std::int64_t& operator[](std::ptrdiff_t d) { return sizes_[d]; }
  std::int64_t operator[](std::ptrdiff_t d) const { return sizes_[d]; }
  /// `front` and `back` return the first and the last entry of a list that is not empty.
  std::int64_t front() const { return sizes_[0]; }
  std::int64_t back() const { return sizes_[dims_ - 1]; }
  /// `begin` and `end` iterate over the entries.
  std::int64_t* begin() { return sizes_; }
  std::int64_t* end() { return sizes_ + dims_; }
  const std::int64_t* begin() const { return sizes_; }
  const std::int64_t* end() const { return sizes_ + dims_; }

  /// Appends an entry.
  void push_back(std::int64_t size) { insert(dims_, size); }
  /// Adds an entry that then has the index `d`.
  void insert(int d, std::int64_t size) {
    if (dims_ == max_dims) {
      detail::fail<ShapeError>("Shape: a tensor has at most ", max_dims, " dimensions, and ", *this,
                               " would gain another; merge some with reshape or flatten");
    }
    for (int i = dims_++; i > d; --i) sizes_[i] = sizes_[i - 1];
    sizes_[d] = size;
  }
  /// Removes entry `d`.
  void erase(int d) {
    for (--dims_; d < dims_; ++d) sizes_[d] = sizes_[d + 1];
  }

  /// Returns the product of the sizes of the dimensions in [first, last).
  std::int64_t product(int first, int last) const {
    std::int64_t result = 1;
    for (int d = first; d < last; ++d) result *= sizes_[d];
    return result;
  }
  /// Returns the product of all entries, which is 1 if there are none.
  std::int64_t numel() const { return product(0, dims_); }

  /// Tells whether two lists have the same entries.
  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.dims_ != b.dims_) return false;
    for (int d = 0; d < a.dims_; ++d) {
      if (a[d] != b[d]) return false;
    }
    return true;
  }
  /// Prints the list in square brackets.
  friend std::ostream& operator<<(std::ostream& out, const Shape& shape) {
    out << '[';
    for (int d = 0; d < shape.dims_; ++d) out << (d > 0 ? ", " : "") << shape[d];
    return out << ']';
  }

 private:
  std::int64_t sizes_[max_dims]{};
  int dims_ = 0;
};

/// A height and a width. A single integer sets both.
struct Pair {
  std::int64_t height = 0;  ///< The size along an image's second last dimension.
  std::int64_t width = 0;   ///< The size along its last dimension.

  constexpr Pair() = default;
  constexpr Pair(std::int64_t both) : height(both), width(both) {}
  constexpr Pair(std::int64_t rows, std::int64_t columns) : height(rows), width(columns) {}

  /// Compares both sizes.
  friend constexpr bool operator==(const Pair&, const Pair&) = default;
  /// Prints the two in parentheses.
  friend std::ostream& operator<<(std::ostream& out, const Pair& pair) {
    return out << '(' << pair.height << ", " << pair.width << ')';
  }
};

namespace detail {

/// Returns `dim` as an index in [0, dims), where a negative `dim` counts from the end. Throws
/// `ShapeError` if it is out of range.
inline int checked_dim(const char* operation, std::int64_t dim, int dims) {
  if (dim < -dims || dim >= dims) {
    if (dims == 0) fail<ShapeError>(operation, ": a scalar has no dimension ", dim);
    fail<ShapeError>(operation, ": dimension ", dim, " is out of range; choose one from ", -dims,
                     " to ", dims - 1);
  }
  return static_cast<int>(dim < 0 ? dim + dims : dim);
}

/// Returns the number of elements. Throws `ShapeError` for a negative size, or for so many elements
/// that their size in bytes could overflow.
inline std::int64_t checked_numel(const char* operation, const Shape& shape) {
  constexpr std::int64_t limit = std::int64_t{1} << 59;
  std::int64_t bound = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) fail<ShapeError>(operation, ": shape ", shape, " has a negative size");
    if (__builtin_mul_overflow(bound, size > 0 ? size : 1, &bound) || bound > limit) {
      fail<ShapeError>(operation, ": shape ", shape, " has more than 2^59 elements");
    }
  }
  return shape.numel();
}

/// Returns the shape to which `a` and `b` broadcast under NumPy's rules, or throws `ShapeError`.
inline Shape broadcast_shapes(const char* operation, const Shape& a, const Shape& b) {
  Shape result = a.dims() >= b.dims() ? a : b;
  const Shape& shorter = a.dims() >= b.dims() ? b : a;
  const int lead = result.dims() - shorter.dims();
  for (int d = 0; d < shorter.dims(); ++d) {
    std::int64_t& size = result[lead + d];
    if (size == 1) size = shorter[d];
    if (shorter[d] != size && shorter[d] != 1) {
      fail<ShapeError>(operation, ": shapes ", a, " and ", b, " do not broadcast; from the last ",
                       "dimension on, sizes must be equal or one of them 1");
    }
  }
  return result;
}

}  // namespace detail
}  // namespace lockstep
