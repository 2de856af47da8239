#pragma once

#include <cudnn.h>

#include <cstdint>
#include <deque>
#include <initializer_list>
#include <vector>

#include "lockstep/backend/cuda/attention_problem.hpp"
#include "lockstep/backend/cuda/cudnn.hpp"

namespace lockstep::detail::cuda {

/// An `AttentionProblem` as a cuDNN operation graph. cuDNN's fused engines recognise attention by
/// the graph's exact form, so the operations, their order and their types are not free to change.
/// It keeps alive every descriptor that the graph refers to.
class AttentionGraph {
 public:
  /// The ids of the tensors that a variant pack gives. The last four are floats on the host.
  enum Id : std::uint8_t {
    query = 1,
    key,
    value,
    out,
    statistics,
    bias,
    dropout_mask,  ///< Holds 0 or 1, in the queries' type. cuDNN crashes on bytes.
    grad,
    dquery,
    dkey,
    dvalue,
    deltas,       ///< Scratch memory, of one float for each row.
    dquery_sums,  ///< Scratch memory, in float, for the atomic sums.
    scale,
    minus_infinity,
    kept_share,     ///< 1 less the rate of dropout.
    dropout_scale,  ///< Its reciprocal.
    id_count
  };

  explicit AttentionGraph(const AttentionProblem& problem) : problem_(problem) {
    if (problem.pass == AttentionPass::forward) {
      add_forward();
    } else {
      add_backward();
    }
  }

  cudnnBackendDescriptor_t get() const { return parts_.back().get(); }
  /// Returns the ids that this graph uses.
  const std::vector<Index>& ids() const { return ids_; }

  cudnnStatus_t try_finalize(cudnnHandle_t handle) {
    return add(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        .link_all(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_)
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle)
        .try_finalize();
  }

 private:
  using Handle = cudnnBackendDescriptor_t;
  using Layout = AttentionProblem::Layout;
  using Sizes = AttentionProblem::Sizes;

  static constexpr cudnnDataType_t single = CUDNN_DATA_FLOAT;

  void add_forward() {
    const AttentionProblem& p = problem_;
    Handle scores = scores_of(real(query, p.query), real(key, p.key.transposed()), on_host(scale));
    if (p.is_causal) scores = below_diagonal(scores);
    Handle peaks = reduction(CUDNN_REDUCE_TENSOR_MAX, scores, temporary(p.rows()));
    Handle powers = on_scores(CUDNN_POINTWISE_EXP, on_scores(CUDNN_POINTWISE_SUB, scores, peaks));
    Handle sums = reduction(CUDNN_REDUCE_TENSOR_ADD, powers, temporary(p.rows()));
    Handle logs = pointwise(CUDNN_POINTWISE_LOG, {sums}, temporary(p.rows()));
    pointwise(CUDNN_POINTWISE_ADD, {peaks, logs}, dense(statistics, p.rows(), single));
    Handle weights = pointwise(CUDNN_POINTWISE_DIV, {powers, sums},
                               temporary(p.scores(), p.has_dropout ? single : narrow_));
    if (p.has_dropout) {
      weights = times(weights, on_host(dropout_scale));
      weights = pointwise(CUDNN_POINTWISE_MUL, {weights, dense(dropout_mask, p.scores(), narrow_)},
                          temporary(p.scores(), narrow_));
    }
    product(weights, real(value, p.value), real(out, p.out));
  }

  void add_backward() {
    const AttentionProblem& p = problem_;
    Handle queries = real(query, p.query);
    Handle turned_keys = real(key, p.key.transposed());
    Handle dout = real(grad, p.out);
    Handle factor = on_host(scale);
    Handle kept = p.has_dropout ? dense(dropout_mask, p.scores(), narrow_) : nullptr;
    Handle boost = p.has_dropout ? on_host(dropout_scale) : nullptr;

    Handle terms = pointwise(CUDNN_POINTWISE_MUL, {dout, real(out, p.out)}, temporary(p.out.sizes));
    Handle sums = reduction(CUDNN_REDUCE_TENSOR_ADD, terms, temporary(p.rows()));
    Handle means = pointwise(CUDNN_POINTWISE_MUL, {sums, on_host(kept_share)},
                             dense(deltas, p.rows(), single));

    Handle scores = scores_of(queries, turned_keys, factor);
    scores = on_scores(CUDNN_POINTWISE_SUB, scores, dense(statistics, p.rows(), single));
    if (p.is_causal) scores = below_diagonal(scores);
    Handle weights = on_scores(CUDNN_POINTWISE_EXP, scores);
    add_key_gradient(dvalue, p.dvalue, p.has_dropout ? times(times(weights, kept), boost) : weights,
                     dout);

    Handle dscores = product(dout, real(value, p.value.transposed()), temporary(p.scores()));
    if (p.has_dropout) dscores = times(dscores, kept);
    dscores = times(on_scores(CUDNN_POINTWISE_SUB, dscores, means), weights);
    if (p.has_dropout) dscores = times(dscores, boost);
    dscores = times(dscores, factor);
    add_key_gradient(dkey, p.dkey, dscores, queries);

    Handle keys = reshape(turned_keys, temporary(p.key, single));
    if (p.pass == AttentionPass::repeatable_backward) {
      product(dscores, keys, real(dquery, p.dquery));
    } else {
      Handle total = product(dscores, keys, dense(dquery_sums, p.query.sizes, single));
      pointwise(CUDNN_POINTWISE_IDENTITY, {total}, real(dquery, p.dquery));
    }
  }

  Handle scores_of(Handle queries, Handle turned_keys, Handle factor) {
    Handle scores = times(product(queries, turned_keys, temporary(problem_.scores())), factor);
    if (!problem_.has_bias()) return scores;
    return on_scores(CUDNN_POINTWISE_ADD, scores,
                     dense(bias, problem_.bias, cudnn_type(problem_.bias_type)));
  }

  /// Replaces the scores above the diagonal by minus infinity.
  Handle below_diagonal(Handle scores) {
    const Sizes sizes = problem_.scores();
    Handle row =
        pointwise(CUDNN_POINTWISE_GEN_INDEX, {scores}, temporary(sizes, CUDNN_DATA_INT32), 2);
    Handle column =
        pointwise(CUDNN_POINTWISE_GEN_INDEX, {scores}, temporary(sizes, CUDNN_DATA_INT32), 3);
    Handle is_seen =
        pointwise(CUDNN_POINTWISE_CMP_GE, {row, column}, temporary(sizes, CUDNN_DATA_BOOLEAN));
    return pointwise(CUDNN_POINTWISE_BINARY_SELECT, {scores, on_host(minus_infinity), is_seen},
                     temporary(sizes));
  }

  /// Writes `by_key^T * rows`, summed over the query heads that share a key head.
  void add_key_gradient(Id id, const Layout& layout, Handle by_key, Handle rows) {
    Handle turned =
        reshape(by_key, temporary(Layout::row_major(problem_.scores()).transposed(), narrow_));
    Sizes sizes = layout.sizes;
    sizes[1] = problem_.query.sizes[1];
    if (sizes == layout.sizes) {
      product(turned, rows, real(id, layout));
    } else {
      Handle terms = product(turned, rows, temporary(sizes, narrow_));
      reduction(CUDNN_REDUCE_TENSOR_ADD, terms, real(id, layout));
    }
  }

  Descriptor& add(cudnnBackendDescriptorType_t type) { return parts_.emplace_back(type); }

  Descriptor& tensor(Index id, const Layout& layout, cudnnDataType_t type) {
    if (id < id_count) ids_.push_back(id);
    return add(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, type)
        .set_all(CUDNN_ATTR_TENSOR_DIMENSIONS, layout.sizes.data(), 4)
        .set_all(CUDNN_ATTR_TENSOR_STRIDES, layout.strides.data(), 4)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Index{16});
  }
  Handle real(Id id, const Layout& layout) { return tensor(id, layout, narrow_).finalize(); }
  Handle dense(Id id, const Sizes& sizes, cudnnDataType_t type) {
    return tensor(id, Layout::row_major(sizes), type).finalize();
  }
  Handle on_host(Id id) {
    return tensor(id, Layout::row_major({1, 1, 1, 1}), single)
        .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, true)
        .finalize();
  }
  /// Describes an intermediate result, which is never written to memory.
  Handle temporary(const Layout& layout, cudnnDataType_t type) {
    return tensor(next_virtual_id_++, layout, type)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, true)
        .finalize();
  }
  Handle temporary(const Sizes& sizes, cudnnDataType_t type = single) {
    return temporary(Layout::row_major(sizes), type);
  }

  // Each of the functions below adds an operation, and returns its result.

  Handle pointwise(cudnnPointwiseMode_t mode, std::initializer_list<Handle> inputs, Handle result,
                   Index axis = -1) {
    Descriptor& settings = add(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    settings.set(CUDNN_ATTR_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC,
             mode == CUDNN_POINTWISE_CMP_GE ? CUDNN_DATA_BOOLEAN : single);
    if (axis >= 0) settings.set(CUDNN_ATTR_POINTWISE_AXIS, axis);
    Descriptor& operation = add(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, settings.finalize())
        .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
    constexpr Descriptor::Name names[] = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                          CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                          CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
    const Descriptor::Name* name = names;
    for (Handle input : inputs) {
      if (input != nullptr) operation.link(*name++, input);
    }
    operations_.push_back(operation.finalize());
    return result;
  }
  Handle on_scores(cudnnPointwiseMode_t mode, Handle scores, Handle other = nullptr) {
    return pointwise(mode, {scores, other}, temporary(problem_.scores()));
  }
  Handle times(Handle scores, Handle factor) {
    return on_scores(CUDNN_POINTWISE_MUL, scores, factor);
  }

  Handle product(Handle a, Handle b, Handle result) {
    Handle settings =
        add(CUDNN_BACKEND_MATMUL_DESCRIPTOR).set(CUDNN_ATTR_MATMUL_COMP_TYPE, single).finalize();
    operations_.push_back(add(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                              .link(CUDNN_ATTR_OPERATION_MATMUL_DESC, settings)
                              .link(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a)
                              .link(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b)
                              .link(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result)
                              .finalize());
    return result;
  }

  Handle reduction(cudnnReduceTensorOp_t kind, Handle terms, Handle result) {
    Handle settings = add(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                          .set(CUDNN_ATTR_REDUCTION_OPERATOR, kind)
                          .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, single)
                          .finalize();
    operations_.push_back(add(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                              .link(CUDNN_ATTR_OPERATION_REDUCTION_DESC, settings)
                              .link(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, terms)
                              .link(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result)
                              .finalize());
    return result;
  }

  Handle reshape(Handle input, Handle result) {
    operations_.push_back(add(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
                              .link(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, input)
                              .link(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result)
                              .finalize());
    return result;
  }

  AttentionProblem problem_;
  cudnnDataType_t narrow_ = cudnn_type(problem_.dtype);
  /// The last is the graph itself. A deque keeps the references that `add` returns valid.
  std::deque<Descriptor> parts_;
  std::vector<Handle> operations_;
  std::vector<Index> ids_;
  Index next_virtual_id_ = id_count;
};

}  // namespace lockstep::detail::cuda
