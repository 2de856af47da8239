#pragma once

#include <cudnn.h>

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "lockstep/backend/cuda/cudnn.hpp"
#include "lockstep/backend/cuda/launch.hpp"
#include "lockstep/core/shape.hpp"

namespace lockstep::detail::cuda {

enum class ConvPass : std::uint8_t { forward, backward_data, backward_filter };

/// The tensors of a convolution. In a backward pass, a name may stand for that tensor's gradient. A
/// tensor's id in the cuDNN graph is its value here plus one.
enum ConvTensor : std::uint8_t { conv_x, conv_weight, conv_y, conv_bias };

/// Everything that the choice of a plan depends on. It is the key of the plan cache.
struct ConvProblem {
  using Sizes = std::array<Index, 5>;  ///< N, C, D, H, W, where images have a depth of 1.
  using Sides = std::array<Index, 3>;  ///< Along the depth, the height and the width.

  ConvPass pass;
  DType dtype;
  int spatial;  ///< Is 2 for images, and 3 for volumes.
  std::array<Sizes, 3> shapes;
  Sides stride;
  Sides padding;
  Sides dilation;
  /// In bytes, indexed by `ConvTensor` as `shapes` is. The bias's entry is zero if there is no
  /// bias.
  std::array<Index, 4> alignments;
  bool relu;
  bool allow_tf32;
  bool is_timed;
  bool allow_nondeterministic;

  bool has_bias() const { return alignments[conv_bias] != 0; }
  bool is_fused() const { return has_bias() || relu; }

  ConvProblem unfused() const {
    ConvProblem plain = *this;
    plain.alignments[conv_bias] = 0;
    plain.relu = false;
    return plain;
  }

  auto operator<=>(const ConvProblem&) const = default;
};

/// A `ConvProblem` as a cuDNN operation graph: the convolution, then the bias and the ReLU if they
/// are fused. It keeps alive every descriptor that the graph refers to. No attribute gives the
/// number of groups, which cuDNN infers from the filter's channels.
class ConvGraph {
 public:
  explicit ConvGraph(const ConvProblem& problem) : problem_(problem) {
    const Handle x = real_tensor(conv_x, problem.shapes[conv_x]);
    const Handle weight = real_tensor(conv_weight, problem.shapes[conv_weight]);
    const Handle y = real_tensor(conv_y, problem.shapes[conv_y]);
    Handle latest = problem.is_fused() ? virtual_tensor() : y;
    add_convolution(x, weight, latest);
    if (problem.has_bias()) {
      const Handle sum = problem.relu ? virtual_tensor() : y;
      const Handle bias = real_tensor(conv_bias, {1, problem.shapes[conv_y][1], 1, 1, 1});
      add_pointwise(CUDNN_POINTWISE_ADD, sum, latest, bias);
      latest = sum;
    }
    if (problem.relu) add_pointwise(CUDNN_POINTWISE_RELU_FWD, y, latest, nullptr);
  }

  const ConvProblem& problem() const { return problem_; }
  cudnnBackendDescriptor_t get() const { return parts_.back().get(); }

  cudnnStatus_t try_finalize(cudnnHandle_t handle) {
    return add(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        .link_all(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_)
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle)
        .try_finalize();
  }

  /// Returns the number of engines, which are indexed from 0. Few of them support any one graph.
  /// The graph must have been finalized.
  Index engine_count() const {
    return parts_.back().read<Index>(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, 1).at(0);
  }

 private:
  using Handle = cudnnBackendDescriptor_t;

  struct PassNames {
    cudnnBackendDescriptorType_t type;
    Descriptor::Name x, weight, y, settings, alpha, beta;
  };

  static constexpr PassNames pass_names[] = {
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA}};

  Descriptor& add(cudnnBackendDescriptorType_t type) { return parts_.emplace_back(type); }
  cudnnDataType_t compute_type() const { return cudnn_type(wide(problem_.dtype)); }

  /// Dimensions are always in the order N, C, D, H, W, and images have no D. Only the strides say
  /// that C is innermost.
  Descriptor& tensor(Index id, cudnnDataType_t type, const ConvProblem::Sizes& sizes,
                     Index alignment) {
    Shape dims{sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]};
    const Index slice = sizes[1] * sizes[3] * sizes[4];
    Shape strides{slice * sizes[2], 1, slice, sizes[1] * sizes[4], sizes[1]};
    if (problem_.spatial == 2) {
      dims.erase(2);
      strides.erase(2);
    }
    return add(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, type)
        .set_all(CUDNN_ATTR_TENSOR_DIMENSIONS, dims.begin(), dims.size())
        .set_all(CUDNN_ATTR_TENSOR_STRIDES, strides.begin(), strides.size())
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment);
  }

  Handle real_tensor(ConvTensor role, const ConvProblem::Sizes& sizes) {
    return tensor(role + 1, cudnn_type(problem_.dtype), sizes, problem_.alignments[role])
        .finalize();
  }

  /// Describes an intermediate result of a fused graph, which is never written to memory.
  Handle virtual_tensor() {
    return tensor(next_virtual_id_++, compute_type(), problem_.shapes[conv_y], 16)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, true)
        .finalize();
  }

  void add_convolution(Handle x, Handle weight, Handle y) {
    const auto count = static_cast<std::size_t>(problem_.spatial);
    const std::size_t first = 3 - count;
    const Handle settings =
        add(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, compute_type())
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Index{problem_.spatial})
            .set_all(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &problem_.padding[first], count)
            .set_all(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &problem_.padding[first], count)
            .set_all(CUDNN_ATTR_CONVOLUTION_DILATIONS, &problem_.dilation[first], count)
            .set_all(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &problem_.stride[first], count)
            .finalize();
    const PassNames& names = pass_names[static_cast<int>(problem_.pass)];
    Descriptor& operation = add(names.type);
    operation.link(names.x, x).link(names.weight, weight).link(names.y, y);
    operation.link(names.settings, settings);
    if (problem_.dtype == DType::float64) {
      operation.set(names.alpha, 1.0).set(names.beta, 0.0);
    } else {
      operation.set(names.alpha, 1.F).set(names.beta, 0.F);
    }
    operations_.push_back(operation.finalize());
  }

  void add_pointwise(cudnnPointwiseMode_t mode, Handle out, Handle in, Handle other) {
    Descriptor& settings = add(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    settings.set(CUDNN_ATTR_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, compute_type());
    if (mode == CUDNN_POINTWISE_RELU_FWD) {
      settings.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_PROPAGATE_NAN);
    }
    Descriptor& operation = add(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, settings.finalize())
        .link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, in)
        .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, out);
    if (other != nullptr) operation.link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, other);
    operations_.push_back(operation.finalize());
  }

  ConvProblem problem_;
  /// The last is the graph itself. A deque keeps the references that `add` returns valid.
  std::deque<Descriptor> parts_;
  std::vector<Handle> operations_;
  Index next_virtual_id_ = 5;
};

}  // namespace lockstep::detail::cuda
