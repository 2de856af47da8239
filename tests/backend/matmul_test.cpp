#include <doctest.h>

#include <algorithm>
#include <cmath>

#include "backend/arrays.hpp"
#include "backend/instruction_sets.hpp"

namespace lockstep::test::matmul_test {

using namespace arrays;

struct Case {
  Index batch = 1;
  Index m = 1;
  Index n = 1;
  Index k = 1;
  DType dtype = DType::float32;
  bool transpose_a = false;
  bool transpose_b = false;
  Index padding = 0;  ///< Added to the leading dimensions and to the addresses.
  bool broadcasts_b = false;
  bool bias = false;
  bool relu = false;
  bool wide_output = false;
};

Array matrices(const Values& values, const Shape& shape, DType dtype, bool transpose,
               Index padding) {
  const Index leading = std::max<Index>(shape[transpose ? 1 : 2] + padding, 1);
  const Index size = leading * shape[transpose ? 2 : 1] + padding;
  const Shape strides = transpose ? Shape{size, 1, leading} : Shape{size, leading, 1};
  return place(values, shape, strides, dtype, padding);
}

void check_matmul(const Case& c) {
  INFO(c.dtype, " ", c.batch, " x ", c.m, " x ", c.n, " x ", c.k, " transposed ", c.transpose_a,
       " ", c.transpose_b, " padding ", c.padding, " bias ", c.bias, " relu ", c.relu);
  const Shape a_shape{c.batch, c.m, c.k};
  const Shape b_shape{c.broadcasts_b ? 1 : c.batch, c.k, c.n};
  const DType result = c.wide_output ? wide(c.dtype) : c.dtype;
  const Values a = sample(a_shape, c.dtype, 1);
  const Values b = sample(b_shape, c.dtype, 2);
  const Values bias = sample(c.n, result, 3);
  Values expected;
  for_each_element({c.batch, c.m, c.n}, [&](Index, const Shape& at) {
    const double* row = a.data() + (at[0] * c.m + at[1]) * c.k;
    const double* right = b.data() + (c.broadcasts_b ? 0 : at[0]) * c.k * c.n;
    const Index column = at[2];
    double sum = c.bias ? bias[column] : 0;
    for (Index i = 0; i < c.k; ++i) sum += row[i] * right[i * c.n + column];
    expected.push_back(c.relu ? std::max(sum, 0.0) : sum);
  });

  Array right = matrices(b, b_shape, c.dtype, c.transpose_b, c.padding);
  expand_view(right, {c.batch, c.k, c.n});
  const Array offsets = input(bias, c.n, result, Layout::row_major, c.padding);
  const Array out = output({c.batch, c.m, c.n}, result, Layout::row_major, c.padding);
  queue().matmul(out, matrices(a, a_shape, c.dtype, c.transpose_a, c.padding), right,
                 {c.bias ? &offsets : nullptr, c.relu});
  check_close(out, expected, is_reduced_precision(result) ? 1 : 1 + 2 * std::sqrt(c.k));
}

LOCKSTEP_KERNEL_TEST("matmul takes either order and any leading dimension for each operand") {
  for (const DType dtype : real_types) {
    for (int variant = 0; variant < 8; ++variant) {
      check_matmul({2, 7, 19, 5, dtype, variant % 2 == 1, variant / 2 % 2 == 1, variant / 4});
    }
  }
}

LOCKSTEP_KERNEL_TEST("matmul handles every remainder of a tile, and blocks in each direction") {
  for (Index m = 1; m <= 14; ++m) check_matmul({.m = m, .n = 5 * m + 2, .k = 3});
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const bool transpose : {false, true}) {
      check_matmul({1, 1, 1, 1, dtype, transpose, transpose});
      check_matmul({1, 1, 9, 33, dtype, transpose, transpose, 1});
      check_matmul({1, 1, 33, 1, dtype, transpose, transpose, 1});
      check_matmul({1, 5, 9, 1, dtype, transpose, !transpose, 1});
      check_matmul({1, 9, 1, 33, dtype, transpose, transpose, 1});
      check_matmul({1, 13, 64, 32, dtype, transpose, transpose});
      check_matmul({1, 203, 17, 2, dtype, transpose, transpose});
      check_matmul({1, 2, 531, 17, dtype, transpose, transpose});
      check_matmul({1, 7, 17, 701, dtype, transpose, transpose, 0, false, true, true});
    }
  }
}

// On the CPU, only these can go to CBLAS; all the others test the built-in kernel.
LOCKSTEP_KERNEL_TEST("matmul handles operands that are long in every direction") {
  for (const DType dtype : {DType::float32, DType::float64}) {
    check_matmul({1, 33, 35, 34, dtype, false, true, 1, false, true, true});
    check_matmul({1, 35, 33, 34, dtype, true, false});
  }
}

LOCKSTEP_KERNEL_TEST("matmul adds a bias and then applies ReLU") {
  for (const DType dtype : real_types) {
    for (int variant = 1; variant < 8; ++variant) {
      check_matmul({.batch = 1 + variant / 4,
                    .m = 7,
                    .n = 67,
                    .k = 4,
                    .dtype = dtype,
                    .transpose_b = true,
                    .padding = variant / 4,
                    .bias = variant % 2 == 1,
                    .relu = variant / 2 % 2 == 1});
    }
  }
}

LOCKSTEP_KERNEL_TEST("matmul shares one operand across a batch") {
  for (const DType dtype : real_types) check_matmul({3, 4, 5, 6, dtype, false, true, 0, true});
}

LOCKSTEP_KERNEL_TEST("matmul of a 16-bit real can keep its sums in float") {
  check_matmul({.m = 5, .n = 6, .k = 40, .dtype = DType::float16, .wide_output = true});
  check_matmul({.m = 5, .n = 6, .k = 40, .dtype = DType::bfloat16, .wide_output = true});
  check_matmul(
      {.m = 5, .n = 6, .k = 40, .dtype = DType::bfloat16, .bias = true, .wide_output = true});
}

// With AVX512-BF16, these cross a block in each direction, and the odd depths end in half a pair.
LOCKSTEP_KERNEL_TEST("matmul of bfloat16 handles long operands in either order") {
  for (int variant = 0; variant < 4; ++variant) {
    const bool a = variant % 2 == 1;
    const bool b = variant / 2 == 1;
    check_matmul({1, 101, 17, 5, DType::bfloat16, a, b, 1, false, true, true, true});
    check_matmul({1, 4, 257, 6, DType::bfloat16, a, b, 0, false, true, false, true});
    check_matmul({1, 5, 16, 641, DType::bfloat16, a, b, 1, false, true, true, true});
  }
}

LOCKSTEP_KERNEL_TEST("matmul over nothing gives zeros and the bias") {
  check_matmul({.m = 3, .n = 4, .k = 0});
  check_matmul({.m = 3, .n = 4, .k = 0, .bias = true, .relu = true});
  check_matmul({.m = 0, .n = 4, .k = 2});
  check_matmul({.m = 3, .n = 0, .k = 2});
  check_matmul({.batch = 0, .m = 3, .n = 4, .k = 2});
}

LOCKSTEP_KERNEL_TEST("the ReLU after a product keeps NaN") {
  const Array out = output({1, 2, 1}, DType::float32);
  queue().matmul(out, input({nan, -1}, {1, 2, 1}, DType::float32),
                 input({1}, {1, 1, 1}, DType::float32), {.relu = true});
  check_equal(out, {nan, 0});
}

}  // namespace lockstep::test::matmul_test
