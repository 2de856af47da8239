// Executes a recorded cuDNN graph by plain loops.

#include "cudnn_graph.hpp"

#include <array>

#include "cudnn_operations.hpp"
#include "cudnn_tensor.hpp"
#include "memory.hpp"

namespace lockstep::sim {
namespace {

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
  // An image is a volume of depth 1.
  const auto sides = [&](cudnnBackendAttributeName_t name, Index along_depth) {
    std::vector<Index> values = convolution.list<Index>(name);
    if (values.size() == 2) values.insert(values.begin(), along_depth);
    return values;
  };
  const auto padding = sides(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 0);
  const auto stride = sides(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 1);
  const auto dilation = sides(CUDNN_ATTR_CONVOLUTION_DILATIONS, 1);
  const bool flips = convolution.list<cudnnConvolutionMode_t>(
                         CUDNN_ATTR_CONVOLUTION_CONV_MODE)[0] == CUDNN_CONVOLUTION;
  const std::array<Index, 3> taps{w.depth, w.height(), w.size[3]};
  const std::array<Index, 3> extent{x.depth, x.height(), x.size[3]};
  // Returns where a tap of an output reads along spatial dimension `d`, or -1 in the padding.
  const auto place = [&](int d, Index output, Index tap) {
    const Index at =
        output * stride[d] - padding[d] + (flips ? taps[d] - 1 - tap : tap) * dilation[d];
    return at < extent[d] ? at : -1;
  };
  const Index filters_per_group = w.size[0] / (x.size[1] / w.size[1]);
  const Index height = y.height();
  y.for_each([&](Index n, Index k, Index p, Index q) {
    const Index channel = k / filters_per_group * w.size[1];
    for (Index t = 0; t < taps[0]; ++t) {
      const Index slice = place(0, p / height, t);
      for (Index r = 0; slice >= 0 && r < taps[1]; ++r) {
        const Index row = place(1, p % height, r);
        for (Index s = 0; row >= 0 && s < taps[2]; ++s) {
          const Index column = place(2, q, s);
          if (column < 0) continue;
          visit(x.at(n, channel, slice * extent[1] + row, column), w.at(k, 0, t * taps[1] + r, s),
                y.at(n, k, p, q));
        }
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
                          : output.type == Real::float16 ? 0x1p-10
                                                         : 0x1p-8;
  for (std::size_t i = 0; i < result.size(); ++i) {
    result[i] = alpha * result[i] + beta * before[i];
    if (run.engine.is_nondeterministic && machine().random() % 3 == 0) result[i] *= 1 + last_bit;
  }
  run.write(output, std::move(result));
}

void run_operation(const Descriptor& operation, Run& run) {
  switch (operation.type) {
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return apply_pointwise(operation, run);
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: return multiply_matrices(operation, run);
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: return reduce(operation, run);
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR: return reshape(operation, run);
    default: return convolve(operation, run);
  }
}

/// Calls `visit` with each tensor of each operation, and that tensor's descriptor.
template <class Visit>
void for_each_tensor(const Descriptor& graph, const Visit& visit) {
  for (const auto& operation : graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    for (const auto& [name, parts] : operation->parts) {
      const Descriptor& part = *parts.front();
      if (part.type == CUDNN_BACKEND_TENSOR_DESCRIPTOR) visit(Tensor(part), part);
    }
  }
}

void* workspace_in(const Descriptor& pack) {
  constexpr auto name = CUDNN_ATTR_VARIANT_PACK_WORKSPACE;
  return pack.has(name) ? pack.list<void*>(name)[0] : nullptr;
}

}  // namespace

void check_graph(const Descriptor& graph, const Descriptor& pack, const Engine& engine) {
  require_on_device("the workspace", workspace_in(pack), engine.workspace_bytes, engine.device, 16);
  for_each_tensor(graph, [&](const Tensor& tensor, const Descriptor& part) {
    if (tensor.is_virtual || tensor.is_by_value) return;
    require_on_device("a tensor", pointer_in(pack, tensor), tensor.extent_bytes(), engine.device,
                      part.list<Index>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)[0]);
  });
}

std::int64_t traffic_of(const Descriptor& graph, const Descriptor& pack) {
  // One array may have several ids, as when the graph also reads it transposed.
  std::map<const void*, Index> bytes;
  for_each_tensor(graph, [&](const Tensor& tensor, const Descriptor& /*part*/) {
    if (tensor.is_virtual || tensor.is_by_value) return;
    bytes[pointer_in(pack, tensor)] = tensor.count() * static_cast<Index>(size_of(tensor.type));
  });
  Index total = 0;
  for (const auto& [array, size] : bytes) total += size;
  return total;
}

HostValues host_values(const Descriptor& graph, const Descriptor& pack) {
  HostValues values;
  for_each_tensor(graph, [&](const Tensor& tensor, const Descriptor& /*part*/) {
    if (!tensor.is_by_value) return;
    const void* data = pointer_in(pack, tensor);
    const Block* block = find_block(data);
    require(data != nullptr && (block == nullptr || block->device == host), "tensor ", tensor.id,
            " is passed by value, but is not on the host");
    require(tensor.count() == 1, "a tensor that is passed by value must be a scalar");
    values[tensor.id] = {load(tensor.type, data, 0)};
  });
  return values;
}

void run_graph(const Descriptor& graph, const Descriptor& pack, const Engine& engine,
               const HostValues& by_value) {
  Run run{.pack = pack, .engine = engine, .intermediates = by_value};
  scribble_on_workspace(workspace_in(pack), engine.workspace_bytes);
  for (const auto& operation : graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    run_operation(*operation, run);
  }
  scribble_on_workspace(workspace_in(pack), engine.workspace_bytes);
}

}  // namespace lockstep::sim
