#pragma once

#include <algorithm>
#include <climits>
#include <string>
#include <type_traits>

#ifdef LOCKSTEP_HAS_CBLAS
#include <cblas.h>
#endif

#include "lockstep/backend/cpu/simd.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail::cpu {

/// A row-major or column-major matrix, so at least one of the two steps is 1.
template <class T>
struct Matrix {
  const T* data;
  Index rows;
  Index columns;
  Index row_step;
  Index column_step;

  static Matrix of(const View& batch, Index index) {
    return {batch.as<T>() + index * batch.strides[0], batch.shape[1], batch.shape[2],
            batch.shape[1] > 1 ? batch.strides[1] : 1, batch.shape[2] > 1 ? batch.strides[2] : 1};
  }
  Matrix transposed() const { return {data, columns, rows, column_step, row_step}; }
  Matrix block(Index row, Index column, Index height, Index width) const {
    return {data + row * row_step + column * column_step, height, width, row_step, column_step};
  }
};

#ifdef LOCKSTEP_HAS_CBLAS

/// Limits OpenBLAS to the calling thread, because each CPU device must use only one core.
inline void prepare_products() {
#ifdef OPENBLAS_VERSION
  openblas_set_num_threads(1);
#endif
}

inline std::string describe_blas() {
#ifdef OPENBLAS_VERSION
  const std::string config = openblas_get_config();  // "OpenBLAS 0.3.21 DYNAMIC_ARCH ..."
  return config.substr(0, config.find(' ', config.find(' ') + 1));
#else
  return "CBLAS";
#endif
}

/// The transposition and leading dimension with which CBLAS reads a matrix.
struct BlasLayout {
  CBLAS_TRANSPOSE transpose = CblasNoTrans;
  Index leading = 0;  ///< Stays 0 if CBLAS cannot address the matrix.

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

/// Computes the row-major `c = a * b`. Returns false, having done nothing, if CBLAS cannot address
/// an operand.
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
inline std::string describe_blas() { return "none"; }

template <class T>
bool blas_matmul(T* /*c*/, const Matrix<T>& /*a*/, const Matrix<T>& /*b*/) {
  return false;
}

#endif

}  // namespace lockstep::detail::cpu
