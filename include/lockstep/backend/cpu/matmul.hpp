#pragma once

#include <algorithm>
#include <type_traits>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/blas.hpp"
#include "lockstep/backend/cpu/matmul_bfloat16.hpp"
#include "lockstep/backend/cpu/product.hpp"
#include "lockstep/backend/cpu/runs.hpp"
#include "lockstep/backend/cpu/widened.hpp"

namespace lockstep::detail::cpu {

/// Computes the row-major `c = a * b`. It reads `a` in place, and packs `b` one block at a time, so
/// that each block is used while it is still in the L2 cache.
template <class T>
void packed_matmul(T* c, const Matrix<T>& a, const Matrix<T>& b, const T* bias, bool relu) {
  const Offsets a_rows(a.rows, a.row_step);
  const Offsets a_columns(a.columns, a.column_step);
  const Offsets c_rows(a.rows, b.columns);
  const Index block_depth = divide_up(b.rows, divide_up(b.rows, max_depth));
  constexpr Index block_columns = 256;
  for (Index column = 0; column < b.columns; column += block_columns) {
    const Index columns = std::min(block_columns, b.columns - column);
    PackedPanels<T> packed(block_depth, columns);
    for (Index k = 0; k < b.rows; k += block_depth) {
      const Index depth = std::min(block_depth, b.rows - k);
      packed.pack(0, depth, b.data + k * b.row_step + column * b.column_step, b.row_step,
                  b.column_step);
      multiply<T>({.rows = a.rows,
                   .columns = columns,
                   .depth = depth,
                   .a = {a.data, a_rows.data(), a_columns.data() + k},
                   .b = packed.panels(),
                   .c = c + column,
                   .c_rows = c_rows.data(),
                   .accumulate = k > 0,
                   .bias = bias != nullptr ? bias + column : nullptr,
                   .relu = relu && k + depth == b.rows});
    }
  }
}

/// Computes `c = x * b`, where `x` has one row. Each element of `b` is used once, so packing `b`
/// would cost more than the product.
template <class T>
void row_times_matrix(T* c, const Matrix<T>& x, const Matrix<T>& b) {
  const Scratch<T> dense(b.rows);
  move_run<T, T>(dense.data(), 1, x.data, x.column_step, b.rows);
  std::fill_n(c, b.columns, T(0));
  with_lanes<T, 32>([=, factors = dense.data()]<int Lanes>() LOCKSTEP_IN_LOOP {
    using V = Vector<T, Lanes>;
    for (Index k = 0; b.row_step != 1 && k < b.rows; ++k) {
      const T* row = b.data + k * b.row_step;
      for_each_lane(b.columns, [&](Index j) { c[j] += factors[k] * row[j]; });
    }
    for (Index j = 0; b.row_step == 1 && j < b.columns; ++j) {
      const T* column = b.data + j * b.column_step;
      V sums{};
      Index k = 0;
      for (; k + Lanes <= b.rows; k += Lanes) {
        sums.lanes += V::load(factors + k).lanes * V::load(column + k).lanes;
      }
      T sum = 0;
      for (; k < b.rows; ++k) sum += factors[k] * column[k];
      unrolled<Lanes>([&](int lane) LOCKSTEP_IN_LOOP { sum += sums.lanes[lane]; });
      c[j] = sum;
    }
  });
}

/// Multiplies without BLAS. If `b` is column-major and `a` is much smaller, as a batch is beside a
/// layer's weights, it is cheaper to pack `a` and compute the transposed product.
template <class T>
void portable_matmul(T* c, const Matrix<T>& a, const Matrix<T>& b, const T* bias, bool relu) {
  if (b.column_step == 1 || a.rows * (b.rows + b.columns) >= b.rows * b.columns) {
    return packed_matmul(c, a, b, bias, relu);
  }
  const Scratch<T> transposed(a.rows * b.columns);
  packed_matmul<T>(transposed.data(), b.transposed(), a.transposed(), nullptr, false);
  transpose(c, b.columns, transposed.data(), a.rows, b.columns, a.rows);
  apply_epilogue(c, a.rows, b.columns, bias, relu);
}

/// Whether BLAS is likely to be faster than the built-in product. BLAS packs both operands, which
/// pays only if all three sizes are large. The threshold is lower for double, where BLAS has wider
/// vectors, and on processors for which the built-in product is not tuned. For float with AVX-512,
/// BLAS is no faster, and is half as fast if the library is older than the processor.
template <class T>
bool is_for_blas(const Matrix<T>& a, const Matrix<T>& b) {
  const InstructionSet tuned =
      std::is_same_v<T, float> ? instruction_set().load() : InstructionSet::baseline;
  if (tuned == InstructionSet::avx512) return false;
  return std::min({a.rows, a.columns, b.columns}) > (tuned == InstructionSet::avx2 ? 256 : 32);
}

template <class T>
void matmul_as(const View& out, const View& a, const View& b, const T* bias, bool relu) {
  const Index rows = out.shape[1];
  const Index columns = out.shape[2];
  for (Index i = 0; i < out.shape[0]; ++i) {
    T* c = out.as<T>() + i * rows * columns;
    const auto left = Matrix<T>::of(a, i);
    const auto right = Matrix<T>::of(b, i);
    if (left.columns == 0) {
      std::fill_n(c, rows * columns, T(0));
    } else if (rows == 1) {
      row_times_matrix(c, left, right);
    } else if (columns == 1) {
      row_times_matrix(c, right.transposed(), left.transposed());
    } else if (!is_for_blas(left, right) || !blas_matmul(c, left, right)) {
      portable_matmul(c, left, right, bias, relu);
      continue;
    }
    apply_epilogue(c, rows, columns, bias, relu);
  }
}

inline void matmul(const View& out, const View& a, const View& b, const Epilogue& epilogue) {
  if (out.numel() == 0) return;
  const WideInput bias(epilogue.bias);
  // A product with a short side does too little arithmetic to pay for pairing its operands.
  if (a.dtype == DType::bfloat16 && std::min({a.shape[1], a.shape[2], b.shape[2]}) >= 4 &&
      has_fast_bfloat16_products()) {
    for (Index i = 0; i < out.shape[0]; ++i) {
      bfloat16_matmul(matrix_at(out, i), Matrix<bfloat16>::of(a, i), Matrix<bfloat16>::of(b, i),
                      bias.as<float>(), epilogue.relu);
    }
    return;
  }
  const WideOutput c(&out);
  const WideInput left(&a);
  const WideInput right(&b);
  with_wide(a.dtype, [&]<class T>() { matmul_as<T>(c, left, right, bias.as<T>(), epilogue.relu); });
}

}  // namespace lockstep::detail::cpu
