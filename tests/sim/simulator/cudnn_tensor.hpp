#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "cudnn_graph.hpp"
#include "elements.hpp"

// The tensors of a cuDNN graph, and their values while it runs.
namespace lockstep::sim {

using Index = std::int64_t;
using Values = std::vector<double>;

/// A tensor of five dimensions is held as one of four, whose rows run through all its slices.
struct Tensor {
  Index id = 0;
  Real type = Real::float32;
  std::vector<Index> size;
  std::vector<Index> stride;
  Index depth = 1;
  Index depth_stride = 0;
  bool is_virtual = false;
  bool is_by_value = false;
  cudnnDataType_t data_type{};

  explicit Tensor(const Descriptor& tensor)
      : id(tensor.list<Index>(CUDNN_ATTR_TENSOR_UNIQUE_ID)[0]),
        size(tensor.list<Index>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        stride(tensor.list<Index>(CUDNN_ATTR_TENSOR_STRIDES)),
        is_virtual(tensor.is_set(CUDNN_ATTR_TENSOR_IS_VIRTUAL)),
        is_by_value(tensor.is_set(CUDNN_ATTR_TENSOR_IS_BY_VALUE)),
        data_type(tensor.list<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE)[0]) {
    if (size.size() == 5) {
      depth = size[2];
      depth_stride = stride[2];
      size.erase(size.begin() + 2);
      stride.erase(stride.begin() + 2);
      size[2] *= depth;
    }
    require(size.size() == 4, "only tensors of four or five dimensions are simulated");
    require(count() > 0, "a tensor is empty");
    switch (data_type) {
      case CUDNN_DATA_HALF: type = Real::float16; break;
      case CUDNN_DATA_BFLOAT16: type = Real::bfloat16; break;
      case CUDNN_DATA_FLOAT: type = Real::float32; break;
      case CUDNN_DATA_DOUBLE: type = Real::float64; break;
      case CUDNN_DATA_INT32:
      case CUDNN_DATA_BOOLEAN: require(is_virtual, "integers in memory are not simulated"); break;
      default: violate("this data type is not simulated");
    }
  }

  /// Returns the value as the tensor's type holds it.
  double held(double value) const {
    if (data_type == CUDNN_DATA_BOOLEAN) return value != 0 ? 1 : 0;
    return data_type == CUDNN_DATA_INT32 ? std::trunc(value) : rounded_to(type, value);
  }

  Index count() const { return size[0] * size[1] * size[2] * size[3]; }

  /// The number of rows in one slice.
  Index height() const { return size[2] / depth; }

  std::size_t extent_bytes() const {
    const Index last = offset(size[0] - 1, size[1] - 1, size[2] - 1, size[3] - 1);
    return static_cast<std::size_t>(last + 1) * size_of(type);
  }

  /// Where an element is in `Values`, which keep dimension 1 innermost whatever the strides.
  Index at(Index n, Index c, Index h, Index w) const {
    return ((n * size[2] + h) * size[3] + w) * size[1] + c;
  }

  /// Where the element is that meets an element of a larger tensor. Each of a smaller dimension's
  /// indices serves a run of neighbours, which for a size of 1 is plain broadcasting.
  Index meeting(const Tensor& larger, Index n, Index c, Index h, Index w) const {
    const auto scaled = [&](Index i, int d) {
      return size[d] == larger.size[d] ? i : size[d] == 1 ? 0 : i * size[d] / larger.size[d];
    };
    return at(scaled(n, 0), scaled(c, 1), scaled(h, 2), scaled(w, 3));
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (Index n = 0; n < size[0]; ++n) {
      for (Index h = 0; h < size[2]; ++h) {
        for (Index w = 0; w < size[3]; ++w) {
          for (Index c = 0; c < size[1]; ++c) visit(n, c, h, w);
        }
      }
    }
  }

  Index offset(Index n, Index c, Index h, Index w) const {
    const Index row =
        depth == 1 ? h * stride[2] : h / height() * depth_stride + h % height() * stride[2];
    return n * stride[0] + c * stride[1] + row + w * stride[3];
  }
};

inline void* pointer_in(const Descriptor& pack, const Tensor& tensor) {
  const auto ids = pack.list<Index>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto found = std::ranges::find(ids, tensor.id);
  require(found != ids.end(), "the variant pack lacks tensor ", tensor.id);
  return pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(found - ids.begin());
}

/// One execution: the memory of its real tensors, and the values of its virtual ones.
struct Run {
  const Descriptor& pack;
  const Engine& engine;
  std::map<Index, Values> intermediates{};

  Values read(const Tensor& tensor) const {
    if (tensor.is_virtual || tensor.is_by_value) {
      require(intermediates.contains(tensor.id), "virtual tensor ", tensor.id, " has no producer");
      return intermediates.at(tensor.id);
    }
    const void* data = pointer_in(pack, tensor);
    Values values(tensor.count());
    tensor.for_each(
        [&](auto... i) { values[tensor.at(i...)] = load(tensor.type, data, tensor.offset(i...)); });
    return values;
  }

  Values read_factor(const Tensor& tensor) const {
    Values values = read(tensor);
    if (engine.rounds_to_tf32 && tensor.type == Real::float32) {
      for (double& value : values) value = as_tf32(value);
    }
    return values;
  }

  void write(const Tensor& tensor, Values values) {
    if (tensor.is_virtual) {
      for (double& value : values) value = tensor.held(value);
      intermediates[tensor.id] = std::move(values);
      return;
    }
    void* data = pointer_in(pack, tensor);
    tensor.for_each(
        [&](auto... i) { store(tensor.type, data, tensor.offset(i...), values[tensor.at(i...)]); });
  }
};

}  // namespace lockstep::sim
