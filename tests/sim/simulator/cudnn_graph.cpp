// Executes a recorded cuDNN graph by plain loops.

#include "cudnn_graph.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "elements.hpp"
#include "memory.hpp"

namespace lockstep::sim {
namespace {

using Index = std::int64_t;
using Values = std::vector<double>;

struct Tensor {
  Index id = 0;
  Real type = Real::float32;
  std::vector<Index> size;
  std::vector<Index> stride;
  bool is_virtual = false;

  explicit Tensor(const Descriptor& tensor)
      : id(tensor.list<Index>(CUDNN_ATTR_TENSOR_UNIQUE_ID)[0]),
        size(tensor.list<Index>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        stride(tensor.list<Index>(CUDNN_ATTR_TENSOR_STRIDES)),
        is_virtual(tensor.has(CUDNN_ATTR_TENSOR_IS_VIRTUAL) &&
                   tensor.list<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL)[0] != 0) {
    require(size.size() == 4, "only tensors of four dimensions are simulated");
    require(count() > 0, "a tensor is empty");
    switch (tensor.list<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE)[0]) {
      case CUDNN_DATA_BFLOAT16: type = Real::bfloat16; break;
      case CUDNN_DATA_FLOAT: type = Real::float32; break;
      case CUDNN_DATA_DOUBLE: type = Real::float64; break;
      default: violate("this data type is not simulated");
    }
  }

  Index count() const { return size[0] * size[1] * size[2] * size[3]; }

  std::size_t extent_bytes() const {
    Index last = 0;
    for (int d = 0; d < 4; ++d) last += (size[d] - 1) * stride[d];
    return static_cast<std::size_t>(last + 1) * size_of(type);
  }

  /// Where an element is in `Values`, which keep dimension 1 innermost whatever the strides.
  Index at(Index n, Index c, Index h, Index w) const {
    return ((n * size[2] + h) * size[3] + w) * size[1] + c;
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
    return n * stride[0] + c * stride[1] + h * stride[2] + w * stride[3];
  }
};

void* pointer_in(const Descriptor& pack, const Tensor& tensor) {
  const auto ids = pack.list<Index>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto found = std::ranges::find(ids, tensor.id);
  require(found != ids.end(), "the variant pack lacks tensor ", tensor.id);
  return pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(found - ids.begin());
}

void* workspace_in(const Descriptor& pack) {
  constexpr auto name = CUDNN_ATTR_VARIANT_PACK_WORKSPACE;
  return pack.has(name) ? pack.list<void*>(name)[0] : nullptr;
}

/// One execution: the memory of its real tensors, and the values of its virtual ones.
struct Run {
  const Descriptor& pack;
  const Engine& engine;
  std::map<Index, Values> intermediates{};

  Values read(const Tensor& tensor) const {
    if (tensor.is_virtual) {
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
      for (double& value : values) value = rounded_to(tensor.type, value);
      intermediates[tensor.id] = std::move(values);
      return;
    }
    void* data = pointer_in(pack, tensor);
    tensor.for_each(
        [&](auto... i) { store(tensor.type, data, tensor.offset(i...), values[tensor.at(i...)]); });
  }
};

/// The attributes of a convolution's operation, which differ by direction.
struct Roles {
  std::array<cudnnBackendAttributeName_t, 3> tensors;  // x, w and y, or their gradients.
  int output;
  cudnnBackendAttributeName_t convolution, alpha, beta;
};

#define LOCKSTEP_SIM_ROLES(prefix, x, w, y, output)                                           \
  Roles {                                                                                     \
    {prefix##x, prefix##w, prefix##y}, output, prefix##CONV_DESC, prefix##ALPHA, prefix##BETA \
  }

Roles roles_in(const Descriptor& operation) {
  switch (operation.type) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
      return LOCKSTEP_SIM_ROLES(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_, X, W, Y, 2);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
      return LOCKSTEP_SIM_ROLES(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_, DX, W, DY, 0);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
      return LOCKSTEP_SIM_ROLES(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_, X, DW, DY, 1);
    default: violate("operation ", operation.type, " is not simulated");
  }
}

double scale(const Descriptor& operation, cudnnBackendAttributeName_t name, double otherwise) {
  if (!operation.has(name)) return otherwise;
  const bool is_double = operation.values.at(name).size() == sizeof(double);
  return is_double ? operation.list<double>(name)[0] : operation.list<float>(name)[0];
}

/// Calls `visit(x, w, y)` for each tap inside the image, at the first channel of its group.
template <class Visit>
void for_each_tap(const Descriptor& convolution, const Tensor& x, const Tensor& w, const Tensor& y,
                  const Visit& visit) {
  const auto padding = convolution.list<Index>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
  const auto stride = convolution.list<Index>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
  const auto dilation = convolution.list<Index>(CUDNN_ATTR_CONVOLUTION_DILATIONS);
  const bool flips = convolution.list<cudnnConvolutionMode_t>(
                         CUDNN_ATTR_CONVOLUTION_CONV_MODE)[0] == CUDNN_CONVOLUTION;
  const Index filters_per_group = w.size[0] / (x.size[1] / w.size[1]);
  y.for_each([&](Index n, Index k, Index p, Index q) {
    const Index channel = k / filters_per_group * w.size[1];
    for (Index r = 0; r < w.size[2]; ++r) {
      const Index row = p * stride[0] - padding[0] + (flips ? w.size[2] - 1 - r : r) * dilation[0];
      if (row < 0 || row >= x.size[2]) continue;
      for (Index s = 0; s < w.size[3]; ++s) {
        const Index column =
            q * stride[1] - padding[1] + (flips ? w.size[3] - 1 - s : s) * dilation[1];
        if (column < 0 || column >= x.size[3]) continue;
        visit(x.at(n, channel, row, column), w.at(k, 0, r, s), y.at(n, k, p, q));
      }
    }
  });
}

void convolve(const Descriptor& operation, Run& run) {
  const Roles roles = roles_in(operation);
  std::vector<Tensor> tensors;
  std::array<Values, 3> values;
  for (int i = 0; i < 3; ++i) {
    const Tensor& tensor = tensors.emplace_back(operation.part(roles.tensors[i]));
    values[i] = i == roles.output ? Values(tensor.count()) : run.read_factor(tensor);
  }
  const Index channels = tensors[1].size[1];
  const auto add_tap = [&](Index at_x, Index at_w, Index at_y) {
    double* x = &values[0][at_x];
    double* w = &values[1][at_w];
    double y = values[2][at_y];
    if (roles.output == 0) {
      for (Index c = 0; c < channels; ++c) x[c] += w[c] * y;
    } else if (roles.output == 1) {
      for (Index c = 0; c < channels; ++c) w[c] += x[c] * y;
    } else {
      for (Index c = 0; c < channels; ++c) y += x[c] * w[c];
      values[2][at_y] = y;
    }
  };
  for_each_tap(operation.part(roles.convolution), tensors[0], tensors[1], tensors[2], add_tap);

  const Tensor& output = tensors[roles.output];
  Values& result = values[roles.output];
  const double alpha = scale(operation, roles.alpha, 1);
  const double beta = scale(operation, roles.beta, 0);
  const Values before = beta != 0 ? run.read(output) : Values(result.size());
  const double last_bit = output.type == Real::float64   ? 0x1p-52
                          : output.type == Real::float32 ? 0x1p-23
                                                         : 0x1p-8;
  for (std::size_t i = 0; i < result.size(); ++i) {
    result[i] = alpha * result[i] + beta * before[i];
    if (run.engine.is_nondeterministic && machine().random() % 3 == 0) result[i] *= 1 + last_bit;
  }
  run.write(output, std::move(result));
}

void apply_pointwise(const Descriptor& operation, Run& run) {
  const Tensor x(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC));
  const auto mode = operation.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)
                        .list<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE)[0];
  Values values = run.read(x);
  if (mode == CUDNN_POINTWISE_ADD) {
    const Tensor b(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC));
    const Values addends = run.read(b);
    x.for_each([&](Index n, Index c, Index h, Index w) {
      values[x.at(n, c, h, w)] +=
          addends[b.at(n % b.size[0], c % b.size[1], h % b.size[2], w % b.size[3])];
    });
  } else {
    require(mode == CUDNN_POINTWISE_RELU_FWD, "pointwise mode ", mode, " is not simulated");
    for (double& value : values) {
      if (value < 0 || (std::isnan(value) && !run.engine.keeps_nan)) value = 0;
    }
  }
  run.write(Tensor(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC)), std::move(values));
}

}  // namespace

void check_graph(const Descriptor& graph, const Descriptor& pack, const Engine& engine) {
  require_on_device("the workspace", workspace_in(pack), engine.workspace_bytes, engine.device, 16);
  for (const auto& operation : graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    for (const auto& [name, parts] : operation->parts) {
      const Descriptor& part = *parts.front();
      if (part.type != CUDNN_BACKEND_TENSOR_DESCRIPTOR) continue;
      const Tensor tensor(part);
      if (tensor.is_virtual) continue;
      require_on_device("a tensor", pointer_in(pack, tensor), tensor.extent_bytes(), engine.device,
                        part.list<Index>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)[0]);
    }
  }
}

void run_graph(const Descriptor& graph, const Descriptor& pack, const Engine& engine) {
  Run run{.pack = pack, .engine = engine};
  scribble_on_workspace(workspace_in(pack), engine.workspace_bytes);
  for (const auto& operation : graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    const bool is_pointwise = operation->type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR;
    (is_pointwise ? apply_pointwise : convolve)(*operation, run);
  }
  scribble_on_workspace(workspace_in(pack), engine.workspace_bytes);
}

}  // namespace lockstep::sim
