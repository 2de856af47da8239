#include "cublaslt_product.hpp"

#include <tuple>
#include <vector>

#include "machine.hpp"
#include "memory.hpp"

namespace lockstep::sim {
namespace {

using Index = std::int64_t;

Index offset(const Matrix& matrix, Index batch, Index row, Index column) {
  return batch * matrix.batch_stride + column * matrix.leading + row;
}

void check_memory(const char* name, const Matrix& matrix, int device) {
  const Index last = offset(matrix, matrix.batches - 1, matrix.rows - 1, matrix.columns - 1);
  require_on_device(name, matrix.data, (last + 1) * size_of(matrix.type), device, matrix.alignment);
}

/// One matrix of a batch, with the summed dimension innermost.
std::vector<double> pack(const Matrix& matrix, Index batch, bool sums_rows, bool rounds_to_tf32) {
  std::vector<double> packed(matrix.rows * matrix.columns);
  for (Index column = 0; column < matrix.columns; ++column) {
    for (Index row = 0; row < matrix.rows; ++row) {
      const double value = load(matrix.type, matrix.data, offset(matrix, batch, row, column));
      packed[sums_rows ? column * matrix.rows + row : row * matrix.columns + column] =
          rounds_to_tf32 ? as_tf32(value) : value;
    }
  }
  return packed;
}

Index depth(const Product& product) {
  return product.transposes_a ? product.a.rows : product.a.columns;
}

}  // namespace

void check_shapes(const Product& product) {
  const auto& [a, b, c, d] = std::tie(product.a, product.b, product.c, product.d);
  for (const Matrix* matrix : {&a, &b, &c, &d}) {
    require(matrix->rows > 0 && matrix->columns > 0 && matrix->batches > 0, "a matrix is empty");
    require(matrix->leading >= matrix->rows, "a leading dimension of ", matrix->leading,
            " is less than the ", matrix->rows, " rows");
    require(matrix->batches == d.batches, "the batch counts differ");
  }
  require((product.transposes_a ? a.columns : a.rows) == d.rows &&
              (product.transposes_b ? b.rows : b.columns) == d.columns &&
              (product.transposes_b ? b.columns : b.rows) == depth(product) && c.rows == d.rows &&
              c.columns == d.columns,
          "the shapes do not fit: A is ", a.rows, " x ", a.columns, ", B ", b.rows, " x ",
          b.columns, " and D ", d.rows, " x ", d.columns);
  const bool widens = size_of(a.type) == 2 && d.type == Real::float32;
  require(a.type == b.type && c.type == d.type && (a.type == d.type || widens),
          "cuBLASLt has no product of these types");
}

void check_memory(const Product& product) {
  check_memory("A", product.a, product.device);
  check_memory("B", product.b, product.device);
  if (product.beta != 0) check_memory("C", product.c, product.device);
  check_memory("D", product.d, product.device);
  const std::size_t element = size_of(product.d.type);
  if (product.bias != nullptr) {
    // Kernels may load it 16 bytes at a time, whatever pointer the heuristic has seen.
    require_on_device("the bias", product.bias, product.d.rows * element, product.device, 16);
  }
  require_on_device("the workspace", product.workspace, product.workspace_bytes, product.device,
                    256);
}

void multiply(const Product& product) {
  const Matrix& d = product.d;
  const Index k = depth(product);
  scribble_on_workspace(product.workspace, product.workspace_bytes);
  for (Index batch = 0; batch < d.batches; ++batch) {
    const auto a = pack(product.a, batch, product.transposes_a, product.rounds_to_tf32);
    const auto b = pack(product.b, batch, !product.transposes_b, product.rounds_to_tf32);
    for (Index column = 0; column < d.columns; ++column) {
      for (Index row = 0; row < d.rows; ++row) {
        double sum = 0;
        for (Index i = 0; i < k; ++i) sum += a[row * k + i] * b[column * k + i];
        sum *= product.alpha;
        if (product.beta != 0) {
          sum += product.beta * load(d.type, product.c.data, offset(product.c, batch, row, column));
        }
        if (product.bias != nullptr) sum += load(d.type, product.bias, row);
        if (product.relu && !(sum > 0)) sum = 0;  // NaN too, as on a card.
        store(d.type, d.data, offset(d, batch, row, column), sum);
      }
    }
  }
  scribble_on_workspace(product.workspace, product.workspace_bytes);
}

}  // namespace lockstep::sim
