#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <span>

#include "lockstep/tensor/tensor.hpp"

// What `Tensor::index` takes. The names are libtorch's.
namespace lockstep::indexing {

/// As an index, it adds a dimension of size 1. In a `Slice`, it leaves a bound out.
inline constexpr std::nullopt_t None = std::nullopt;

/// The type of `Ellipsis`.
struct EllipsisIndexType {};
/// Stands for all dimensions that the other indices leave.
inline constexpr EllipsisIndexType Ellipsis{};

/// Python's `start:stop:step`. A negative bound counts from the end, and one beyond the dimension
/// stops there. The step must be positive.
/// ```cpp
/// using namespace ls::indexing;
/// auto odd_columns = x.index({Ellipsis, Slice(1, None, 2)});
/// ```
struct Slice {
  explicit Slice(std::optional<std::int64_t> from = {}, std::optional<std::int64_t> to = {},
                 std::optional<std::int64_t> stride = {})
      : start(from), stop(to), step(stride) {}

  std::optional<std::int64_t> start;  ///< The first index, or by default 0.
  /// The index before which the slice ends, or by default the size.
  std::optional<std::int64_t> stop;
  std::optional<std::int64_t> step;  ///< The distance between the indices, or by default 1.
};

/// One entry of the list that `Tensor::index` takes. An integer, a `Slice`, `None`, `Ellipsis`, a
/// tensor of `std::int64_t` and a mask of `bool` all convert to it. A plain `bool` is a mask with
/// no dimensions.
struct TensorIndex {
  /// What an entry can be made from.
  enum class Kind : std::uint8_t { integer, boolean, slice, none, ellipsis, tensor };

  template <std::integral Integer>
  TensorIndex(Integer value)
      : kind(std::same_as<Integer, bool> ? Kind::boolean : Kind::integer),
        integer(static_cast<std::int64_t>(value)) {}
  TensorIndex(const Slice& range) : kind(Kind::slice), slice(range) {}
  TensorIndex(std::nullopt_t /*none*/) : kind(Kind::none) {}
  TensorIndex(EllipsisIndexType /*ellipsis*/) : kind(Kind::ellipsis) {}
  template <class T>
  TensorIndex(const Tensor<T>& indices) : kind(Kind::tensor), tensor(detail::var(indices)) {
    static_assert(std::same_as<T, std::int64_t> || std::same_as<T, bool>,
                  "lockstep: a tensor of indices holds std::int64_t, and a mask bool; convert with "
                  "cast<std::int64_t>(x) or cast<bool>(x)");
  }

  Kind kind;                 ///< What this one was made from.
  std::int64_t integer = 0;  ///< Its value, if that was an integer or a `bool`.
  Slice slice;               ///< Its range, if that was a `Slice`.
  detail::Var tensor;
};

}  // namespace lockstep::indexing

namespace lockstep::detail {

using Indices = std::span<const indexing::TensorIndex>;

}  // namespace lockstep::detail
