#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/ops/basic_indexing.hpp"
#include "lockstep/ops/masks.hpp"
#include "lockstep/sharding/lookup.hpp"

namespace lockstep::detail {

/// The elements that the tensors of a `Subscript` select. The indexed dimensions are moved together
/// and merged, so that one list of positions along one dimension stands for all the tensors.
class Selection {
 public:
  Selection(const char* operation, const Subscript& subscript)
      : operation_(operation), x_(subscript.view), rows_(kept_sharding(x_)) {
    lookup_.places = Shape::filled(x_.dims(), 0);
    for (const IndexTensor& index : subscript.tensors) add(index);
    arrange(subscript.tensors);
  }

  const Lookup& lookup() const { return lookup_; }
  /// Returns the tensor with the rows that a mask may have given it.
  TensorSpec spec() const { return {x_.array(), rows_}; }
  /// The merged dimension.
  int dim() const { return lookup_.first; }

  /// Returns the view in which the indexed dimensions lie together.
  Var moved() const {
    return order_ == identity_order(x_.dims()) ? x_ : permuted(operation_, x_, order_);
  }
  /// Merges those dimensions, in a copy if the strides allow no view.
  Var merged(const Var& together) const {
    const int count = x_.dims() - (lookup_.shape.dims() - broadcast_.dims());
    return count == 1 ? together
                      : reshaped(operation_, together, flattened(together.shape(), count));
  }
  /// Returns the selection's shape, with one dimension for all that the indices decide.
  Shape flat_shape() const { return flattened(lookup_.shape, broadcast_.dims()); }

  /// Returns each selected element's position along the merged dimension, with `flat_shape`.
  Var positions() const {
    Array flat;
    for (const Factor& factor : factors_) {
      Array index = factor.index;
      expand_view(index, broadcast_);
      if (factors_.size() == 1 && factor.is_from_mask) {
        flat = index;
        break;
      }
      const Array outer = std::exchange(flat, empty_array(broadcast_, DType::int64, x_.device()));
      flat.queue().flat_index(flat, outer.if_defined(), index, factor.size, operation_);
      note_kernel(operation_, flat, index, outer);
    }
    const Shape shape = flat_shape();
    Shape column = Shape::filled(shape.dims(), 1);
    column[dim()] = flat.numel();
    flat = relabelled(flat, column);
    expand_view(flat, shape);
    return Var(flat);
  }

 private:
  struct Factor {
    Array index;
    std::int64_t size;
    bool is_from_mask;
  };

  Shape flattened(Shape shape, int count) const {
    if (count == 0) shape.insert(dim(), 1);
    for (int d = 1; d < count; ++d) {
      shape[dim()] *= shape[dim() + 1];
      shape.erase(dim() + 1);
    }
    return shape;
  }

  void add(const IndexTensor& index) {
    const int end = index.dim + index.spanned();
    for (int d = index.dim; d < end; ++d) lookup_.places[d] = -1;
    Array values = index.tensor.array();
    LookupIndex entry{{}, kept_sharding(index.tensor), index.dim};
    if (index.is_mask()) {
      const Sharding rows = masked_sharding(operation_, x_, index.tensor, index.dim);
      entry.is_mask_of_rows = rows.kind == Sharding::shard && rows.dim == index.dim;
      if (entry.is_mask_of_rows) {
        rows_ = rows;
        entry.sharding = Sharding{.kind = Sharding::shard, .is_regular = false};
      }
      values = true_positions(values);
    }
    entry.view = values;
    broadcast_ = broadcast_shapes(operation_, broadcast_, values.shape);
    lookup_.indices.push_back(entry);
    factors_.push_back({values, x_.shape().product(index.dim, end), index.is_mask()});
  }

  /// The indices' dimensions take the place of the indexed ones, or come first if others lie
  /// between those. As in PyTorch, a tensor without dimensions counts as an integer here.
  void arrange(const std::vector<IndexTensor>& tensors) {
    int place = -1;
    for (const IndexTensor& index : tensors) {
      if (index.tensor.dims() == 0) continue;
      int others = 0;
      for (int d = 0; d < index.dim; ++d) others += lookup_.places[d] >= 0 ? 1 : 0;
      place = place < 0 || place == others ? others : 0;
    }
    lookup_.first = std::max(place, 0);
    lookup_.last = lookup_.first + broadcast_.dims();
    Shape indexed;
    for (int d = 0; d < x_.dims(); ++d) (lookup_.places[d] < 0 ? indexed : order_).push_back(d);
    for (int i = 0; i < order_.dims(); ++i) {
      lookup_.shape.push_back(x_.shape()[order_[i]]);
      lookup_.places[order_[i]] = i < dim() ? i : i + broadcast_.dims();
    }
    for (int i = 0; i < indexed.dims(); ++i) order_.insert(dim() + i, indexed[i]);
    for (int i = 0; i < broadcast_.dims(); ++i) lookup_.shape.insert(dim() + i, broadcast_[i]);
    for (LookupIndex& index : lookup_.indices) {
      index.view =
          with_trailing_ones(index.view, index.view.dims() + lookup_.shape.dims() - lookup_.last);
    }
  }

  const char* operation_;
  Var x_;
  Sharding rows_;
  Lookup lookup_;
  Shape broadcast_;  ///< The shape to which the indices broadcast.
  Shape order_;
  std::vector<Factor> factors_;
};

}  // namespace lockstep::detail
