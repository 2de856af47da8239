#pragma once

#include <cstddef>
#include <cstdint>

#include "elements.hpp"

namespace lockstep::sim {

/// A batch of column-major matrices, as it is stored.
struct Matrix {
  Real type = Real::float32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t leading = 0;
  std::int64_t batches = 1;
  std::int64_t batch_stride = 0;
  void* data = nullptr;
  std::size_t alignment = 1;  ///< What the heuristic was promised.
};

/// D = epilogue(alpha op(A) op(B) + beta C).
struct Product {
  Matrix a, b, c, d;
  bool transposes_a = false;
  bool transposes_b = false;
  bool rounds_to_tf32 = false;
  double alpha = 1;
  double beta = 0;
  const void* bias = nullptr;
  bool relu = false;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  int device = 0;
};

void check_shapes(const Product& product);
void check_memory(const Product& product);
void multiply(const Product& product);

}  // namespace lockstep::sim
