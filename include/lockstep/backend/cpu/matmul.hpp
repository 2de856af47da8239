#pragma once

#include <algorithm>
#include <climits>
#include <string>
#include <type_traits>

#ifdef LOCKSTEP_HAS_CBLAS
#include <cblas.h>
#endif

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cpu/product.hpp"
#include "lockstep/backend/cpu/widened.hpp"

namespace lockstep::detail::cpu {

template <class T>
struct Matrix {
  const T* data;
  Index rows;
  Index columns;
  Index row_step;
  Index column_step;

  static Matrix of(const View& batch, Index index) {
    return {batch.as<T>() + index * batch.strides[0], batch.shape[1], batch.shape[2],
            batch.strides[1], batch.strides[2]};
  }
};

/// `c` is row-major.
template <class T>
void portable_matmul(T* c, const Matrix<T>& a, const Matrix<T>& b, const T* bias, bool relu) {
  const Offsets a_rows(a.rows, a.row_step);
  const Offsets a_columns(a.columns, a.column_step);
  const Offsets c_rows(a.rows, b.columns);
  // `b` is packed a block at a time, and used while that is still in the second cache.
  constexpr Index block_depth = 256;
  constexpr Index block_columns = 256;
  for (Index column = 0; column < b.columns; column += block_columns) {
    const Index columns = std::min(block_columns, b.columns - column);
    PackedPanels<T> packed(std::min(block_depth, b.rows), columns);
    for (Index k = 0; k == 0 || k < b.rows; k += block_depth) {
      const Index depth = std::min(block_depth, b.rows - k);
      if (depth > 0) {
        packed.pack(0, depth, b.data + k * b.row_step + column * b.column_step, b.row_step,
                    b.column_step);
      }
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

template <class T>
void apply_epilogue(T* c, Index rows, Index columns, const T* bias, bool relu) {
  if (bias == nullptr && !relu) return;
  vectorized<T>([=]() LOCKSTEP_INLINE {
    for (T* row = c; row != c + rows * columns; row += columns) {
      if (bias != nullptr) for_each_lane(columns, [&](Index j) { row[j] += bias[j]; });
      if (relu) for_each_lane(columns, [&](Index j) { row[j] = row[j] < 0 ? T(0) : row[j]; });
    }
  });
}

#ifdef LOCKSTEP_HAS_CBLAS

/// A device is one thread, so the library must not start its own.
inline void prepare_products() {
#ifdef OPENBLAS_VERSION
  openblas_set_num_threads(1);
#endif
}

inline std::string describe_products() {
#ifdef OPENBLAS_VERSION
  const std::string config = openblas_get_config();  // "OpenBLAS 0.3.21 DYNAMIC_ARCH ..."
  return config.substr(0, config.find(' ', config.find(' ') + 1));
#else
  return "CBLAS";
#endif
}

struct BlasLayout {
  CBLAS_TRANSPOSE transpose = CblasNoTrans;
  Index leading = 0;  ///< 0 if CBLAS cannot address the matrix.

  template <class T>
  explicit BlasLayout(const Matrix<T>& m) {
    if ((m.columns == 1 || m.column_step == 1) && (m.rows == 1 || m.row_step >= m.columns)) {
      leading = m.rows == 1 ? m.columns : m.row_step;
    } else if ((m.rows == 1 || m.row_step == 1) && m.column_step >= m.rows) {
      transpose = CblasTrans;
      leading = m.column_step;
    }
    if (std::max({m.rows, m.columns, leading}) > INT_MAX) leading = 0;
  }
};

/// False if the operands are not for CBLAS.
template <class T>
bool blas_matmul(T* c, const Matrix<T>& a, const Matrix<T>& b) {
  const BlasLayout left(a);
  const BlasLayout right(b);
  if (left.leading == 0 || right.leading == 0) return false;
  const auto call = [&](auto gemm) {
    gemm(CblasRowMajor, left.transpose, right.transpose, int(a.rows), int(b.columns), int(b.rows),
         T(1), a.data, int(left.leading), b.data, int(right.leading), T(0), c, int(b.columns));
  };
  if constexpr (std::is_same_v<T, float>) {
    call(cblas_sgemm);
  } else {
    call(cblas_dgemm);
  }
  return true;
}

#else

inline void prepare_products() {}
inline std::string describe_products() { return "the built-in kernel"; }

template <class T>
bool blas_matmul(T* /*c*/, const Matrix<T>& /*a*/, const Matrix<T>& /*b*/) {
  return false;
}

#endif

template <class T>
void matmul_as(const View& out, const View& a, const View& b, const T* bias, bool relu) {
  const Index rows = out.shape[1];
  const Index columns = out.shape[2];
  for (Index i = 0; i < out.shape[0]; ++i) {
    T* c = out.as<T>() + i * rows * columns;
    if (a.shape[2] == 0) {
      std::fill_n(c, rows * columns, T(0));
    } else if (!blas_matmul(c, Matrix<T>::of(a, i), Matrix<T>::of(b, i))) {
      portable_matmul(c, Matrix<T>::of(a, i), Matrix<T>::of(b, i), bias, relu);
      continue;
    }
    apply_epilogue(c, rows, columns, bias, relu);
  }
}

inline void matmul(const View& out, const View& a, const View& b, const Epilogue& epilogue) {
  if (out.numel() == 0) return;
  const WideOutput c(&out);
  const WideInput left(&a);
  const WideInput right(&b);
  const WideInput bias(epilogue.bias);
  with_wide(a.dtype, [&]<class T>() { matmul_as<T>(c, left, right, bias.as<T>(), epilogue.relu); });
}

}  // namespace lockstep::detail::cpu
