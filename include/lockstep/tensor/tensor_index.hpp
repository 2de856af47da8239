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
struct Slice {
  explicit Slice(std::optional<std::int64_t> from = {}, std::optional<std::int64_t> to = {},
                 std::optional<std::int64_t> stride = {})
      : start(from), stop(to), step(stride) {}

  std::optional<std::int64_t> start;
  std::optional<std::int64_t> stop;
  std::optional<std::int64_t> step;
};

/// One entry of a list of indices. A `bool` is a mask with no dimensions.
struct TensorIndex {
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

  Kind kind;
  std::int64_t integer = 0;
  Slice slice;
  detail::Var tensor;
};

}  // namespace lockstep::indexing

namespace lockstep::detail {

using Indices = std::span<const indexing::TensorIndex>;

}  // namespace lockstep::detail
