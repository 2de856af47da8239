#pragma once

#include <cstdint>
#include <initializer_list>
#include <tuple>

#include "lockstep/tensor/tensor.hpp"

namespace lockstep {
namespace detail {

inline void check_same_rows(std::initializer_list<Shape> shapes) {
  const Shape& first = *shapes.begin();
  for (const Shape& shape : shapes) {
    if (shape.empty()) fail<ShapeError>("TensorDataset: a scalar has no rows; reshape it to [1]");
    if (shape.front() != first.front()) {
      fail<ShapeError>("TensorDataset: shapes ", first, " and ", shape, " differ in their first ",
                       "size; every tensor needs one row for each sample");
    }
  }
}

/// Returns a view of row `index`, without the first dimension.
inline Var row_of(const Var& rows, std::int64_t index) {
  View row = rows.array();
  if (index < 0 || index >= row.shape.front()) {
    fail("TensorDataset: there is no sample ", index, " among ", row.shape.front());
  }
  narrow_view(row, 0, index, 1);
  row.shape.erase(0);
  row.strides.erase(0);
  return view_of(rows, row, {});
}

}  // namespace detail

namespace data {

/// A data set whose sample `i` is the tuple of each tensor's row `i`. The samples are views of the
/// tensors' memory, not copies. All tensors must have the same `size(0)`.
template <Element... T>
class TensorDataset {
 public:
  explicit TensorDataset(const Tensor<T>&... tensors) : tensors_(tensors...) {
    detail::check_same_rows({tensors.shape()...});
  }

  /// Returns the number of samples.
  std::int64_t size() const { return std::get<0>(tensors_).size(0); }

  /// Returns sample `index`.
  std::tuple<Tensor<T>...> get(std::int64_t index) const {
    const auto rows = [index](const Tensor<T>&... tensors) {
      return std::tuple<Tensor<T>...>(
          detail::typed<T>(detail::row_of(detail::var(tensors), index))...);
    };
    return std::apply(rows, tensors_);
  }

  /// Returns the whole tensors.
  const std::tuple<Tensor<T>...>& tensors() const { return tensors_; }

 private:
  std::tuple<Tensor<T>...> tensors_;
};

/// Pixels [N, channels, height, width] from 0 to 255, and labels [N].
using LabelledImages = TensorDataset<std::uint8_t, std::int64_t>;

/// Chooses the part of a published data set that a reader returns.
enum class Split : std::uint8_t { train, test };

}  // namespace data
}  // namespace lockstep
