#include "cudnn_operations.hpp"

#include <array>
#include <cmath>
#include <limits>

namespace lockstep::sim {
namespace {

/// Returns an input of a pointwise operation, broadcast to the result's sizes.
Values broadcast_input(const Descriptor& operation, cudnnBackendAttributeName_t name,
                       const Tensor& result, const Run& run) {
  const Tensor input(operation.part(name));
  Values values = run.read(input);
  if (input.size == result.size) return values;
  for (int d = 0; d < 4; ++d) {
    require(input.size[d] == 1 || input.size[d] == result.size[d], "tensor ", input.id,
            " does not broadcast to tensor ", result.id);
  }
  Values repeated(result.count());
  result.for_each(
      [&](auto... i) { repeated[result.at(i...)] = values[input.meeting(result, i...)]; });
  return repeated;
}

/// Returns one matrix of a product's factor, row by row, for a matrix of the result.
Values matrix_for(const Tensor& factor, const Values& values, const Tensor& result, Index n,
                  Index c) {
  Values matrix;
  const Index sample = n * factor.size[0] / result.size[0];
  const Index head = c * factor.size[1] / result.size[1];
  for (Index h = 0; h < factor.size[2]; ++h) {
    for (Index w = 0; w < factor.size[3]; ++w)
      matrix.push_back(values[factor.at(sample, head, h, w)]);
  }
  return matrix;
}

}  // namespace

void apply_pointwise(const Descriptor& operation, Run& run) {
  require(!operation.has(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1) &&
              !operation.has(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2),
          "a pointwise operation's factors are not simulated");
  const Descriptor& settings = operation.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
  const auto mode = settings.list<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE)[0];
  const Tensor y(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
  Values values = broadcast_input(operation, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, y, run);
  const auto unary = [&](auto function) {
    for (double& value : values) value = function(value);
  };
  const auto binary = [&](auto function) {
    const Values b = broadcast_input(operation, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, y, run);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = function(values[i], b[i]);
  };
  switch (mode) {
    case CUDNN_POINTWISE_IDENTITY: break;
    case CUDNN_POINTWISE_EXP: unary([](double x) { return std::exp(x); }); break;
    case CUDNN_POINTWISE_LOG: unary([](double x) { return std::log(x); }); break;
    case CUDNN_POINTWISE_RELU_FWD:
      unary([&](double x) { return x < 0 || (std::isnan(x) && !run.engine.keeps_nan) ? 0 : x; });
      break;
    case CUDNN_POINTWISE_ADD: binary([](double x, double b) { return x + b; }); break;
    case CUDNN_POINTWISE_SUB: binary([](double x, double b) { return x - b; }); break;
    case CUDNN_POINTWISE_MUL: binary([](double x, double b) { return x * b; }); break;
    case CUDNN_POINTWISE_DIV: binary([](double x, double b) { return x / b; }); break;
    case CUDNN_POINTWISE_CMP_GE: binary([](double x, double b) { return x >= b ? 1 : 0; }); break;
    case CUDNN_POINTWISE_BINARY_SELECT: {
      const Values b = broadcast_input(operation, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, y, run);
      const Values t = broadcast_input(operation, CUDNN_ATTR_OPERATION_POINTWISE_TDESC, y, run);
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = t[i] != 0 ? values[i] : b[i];
      break;
    }
    case CUDNN_POINTWISE_GEN_INDEX: {
      const Index axis = settings.list<Index>(CUDNN_ATTR_POINTWISE_AXIS)[0];
      y.for_each(
          [&](auto... i) { values[y.at(i...)] = static_cast<double>(std::array{i...}.at(axis)); });
      break;
    }
    default: violate("pointwise mode ", mode, " is not simulated");
  }
  run.write(y, std::move(values));
}

void multiply_matrices(const Descriptor& operation, Run& run) {
  require(operation.parts.size() == 4, "overrides of a product's sizes are not simulated");
  const Tensor a(operation.part(CUDNN_ATTR_OPERATION_MATMUL_ADESC));
  const Tensor b(operation.part(CUDNN_ATTR_OPERATION_MATMUL_BDESC));
  const Tensor c(operation.part(CUDNN_ATTR_OPERATION_MATMUL_CDESC));
  const Index inner = a.size[3];
  const Index columns = c.size[3];
  require(a.size[2] == c.size[2] && b.size[2] == inner && b.size[3] == columns,
          "the sizes of a product's matrices do not match");
  const Index rows = c.size[2] - (machine().faults.drops_rows_in_cudnn ? 1 : 0);
  const Values a_values = run.read_factor(a);
  const Values b_values = run.read_factor(b);
  Values values(c.count());
  for (Index n = 0; n < c.size[0]; ++n) {
    for (Index head = 0; head < c.size[1]; ++head) {
      const Values left = matrix_for(a, a_values, c, n, head);
      const Values right = matrix_for(b, b_values, c, n, head);
      for (Index i = 0; i < rows; ++i) {
        for (Index j = 0; j < columns; ++j) {
          double sum = 0;
          for (Index k = 0; k < inner; ++k) sum += left[i * inner + k] * right[k * columns + j];
          values[c.at(n, head, i, j)] = sum;
        }
      }
    }
  }
  run.write(c, std::move(values));
}

void reduce(const Descriptor& operation, Run& run) {
  const Tensor x(operation.part(CUDNN_ATTR_OPERATION_REDUCTION_XDESC));
  const Tensor y(operation.part(CUDNN_ATTR_OPERATION_REDUCTION_YDESC));
  const auto kind = operation.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
                        .list<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR)[0];
  const bool adds = kind == CUDNN_REDUCE_TENSOR_ADD;
  require(adds || kind == CUDNN_REDUCE_TENSOR_MAX, "reduction ", kind, " is not simulated");
  const Values terms = run.read(x);
  Values values(y.count(), adds ? 0 : -std::numeric_limits<double>::infinity());
  x.for_each([&](auto... i) {
    double& total = values[y.meeting(x, i...)];
    total = adds ? total + terms[x.at(i...)] : std::fmax(total, terms[x.at(i...)]);
  });
  run.write(y, std::move(values));
}

void reshape(const Descriptor& operation, Run& run) {
  const Tensor x(operation.part(CUDNN_ATTR_OPERATION_RESHAPE_XDESC));
  const Tensor y(operation.part(CUDNN_ATTR_OPERATION_RESHAPE_YDESC));
  const Values elements = run.read(x);
  const std::size_t extent =
      std::max(x.extent_bytes() / size_of(x.type), y.extent_bytes() / size_of(y.type));
  Values memory(extent, std::numeric_limits<double>::quiet_NaN());
  x.for_each([&](auto... i) { memory[x.offset(i...)] = elements[x.at(i...)]; });
  Values values(y.count());
  y.for_each([&](auto... i) { values[y.at(i...)] = memory[y.offset(i...)]; });
  run.write(y, std::move(values));
}

}  // namespace lockstep::sim
