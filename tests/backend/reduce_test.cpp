#include <doctest.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "backend/arrays.hpp"
#include "backend/instruction_sets.hpp"

namespace lockstep::test::reduce_test {

using namespace arrays;

Values reference(Reduce kind, const Values& values, const Shape& shape, const Shape& kept) {
  const double start = kind == Reduce::max ? -infinity : kind == Reduce::min ? infinity : 0;
  std::vector<long double> results(kept.numel(), start);
  Shape strides = row_major_strides(kept);
  for (int d = 0; d < kept.dims(); ++d) strides[d] *= kept[d] != 1;
  for_each_element(shape, [&](Index i, const Shape& at) {
    long double& result = results[offset_of(at, strides)];
    const long double value = values[i];
    if (kind == Reduce::sum) result += value;
    if (kind == Reduce::sum_squares) result += value * value;
    if (kind == Reduce::max) result = std::max(result, value);
    if (kind == Reduce::min) result = std::min(result, value);
  });
  return {results.begin(), results.end()};
}

DType result_type(Reduce kind, DType dtype) {
  if (kind == Reduce::sum_squares) return DType::float64;
  return kind == Reduce::sum && !is_floating(dtype) ? DType::int64 : dtype;
}

void check_reduce(Reduce kind, DType dtype, const Shape& shape, const Shape& kept, Layout layout) {
  INFO("kind ", kind, " ", dtype, " ", shape, " to ", kept, " layout ", layout);
  const Values values = sample(shape, dtype, 1);
  const Array out = output(kept, result_type(kind, dtype));
  queue().reduce(kind, out, input(values, shape, dtype, layout, shape.dims() % 2));
  const double terms = static_cast<double>(shape.numel()) / std::max<Index>(kept.numel(), 1);
  const bool cancels = kind == Reduce::sum && !is_reduced_precision(dtype);
  check_close(out, reference(kind, values, shape, kept), cancels ? std::sqrt(terms) : 0.01);
}

LOCKSTEP_KERNEL_TEST("reduce folds any set of dimensions of any layout") {
  const Shape shape{3, 5, 9};
  for (int folded = 0; folded < 8; ++folded) {
    Shape kept = shape;
    for (int d = 0; d < 3; ++d) kept[d] = (folded >> d) % 2 == 1 ? 1 : shape[d];
    for (const Layout layout : strided_layouts) {
      check_reduce(Reduce::sum, DType::float32, shape, kept, layout);
      check_reduce(Reduce::max, DType::float32, shape, kept, layout);
    }
  }
}

LOCKSTEP_KERNEL_TEST("reduce handles every kind and type, on long, wide and tall inputs") {
  const std::pair<Shape, Shape> cases[] = {
      {{}, {}}, {{4133}, {1}}, {{3, 261}, {3, 1}}, {{3, 261}, {1, 261}}, {{261, 3}, {1, 3}}};
  for (const Reduce kind : {Reduce::sum, Reduce::sum_squares, Reduce::max, Reduce::min}) {
    for (const DType dtype : all_types) {
      if (kind == Reduce::sum_squares && !is_floating(dtype)) continue;
      for (const auto& [shape, kept] : cases) {
        check_reduce(kind, dtype, shape, kept, Layout::row_major);
      }
    }
  }
}

LOCKSTEP_KERNEL_TEST("reduce multiplies along long and wide inputs") {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::int64}) {
    Values values(2 * 261, -1);
    values[100] = 2;
    values[200] = values[461] = 3;
    const Array in = input(values, {2, 261}, dtype);
    const Array rows = output({2, 1}, dtype);
    queue().reduce(Reduce::prod, rows, in);
    check_equal(rows, {-6, 3});
    Values expected(261, 1);
    expected[100] = -2;
    expected[200] = 9;
    const Array columns = output({1, 261}, dtype);
    queue().reduce(Reduce::prod, columns, in);
    check_equal(columns, expected);
  }
}

LOCKSTEP_KERNEL_TEST("a sum over nothing is zero") {
  check_reduce(Reduce::sum, DType::float32, {0, 3}, {1, 3}, Layout::row_major);
  check_reduce(Reduce::sum_squares, DType::float32, {0}, {1}, Layout::row_major);
  check_reduce(Reduce::max, DType::float32, {0, 3}, {0, 1}, Layout::row_major);
}

LOCKSTEP_KERNEL_TEST("a long sum's error does not grow with its length") {
  constexpr Index count = 1 << 16;
  for (const DType dtype : real_types) {
    for (const Index columns : {1, 2}) {
      INFO(dtype, " columns ", columns);
      Array tenths = input(Values(columns, 0.1), {1, columns}, dtype);
      expand_view(tenths, {count, columns});
      const Array out = output({1, columns}, wide(dtype));
      queue().reduce(Reduce::sum, out, tenths);
      check_close(out, Values(columns, rounded(0.1, dtype) * count));
    }
  }
}

LOCKSTEP_KERNEL_TEST("squares are summed in double, so that large gradients have a norm") {
  const Array out = output(1, DType::float64);
  queue().reduce(Reduce::sum_squares, out, input({0x3p100, 0x4p100}, 2, DType::float32));
  check_equal(out, {25 * 0x1p200});
}

LOCKSTEP_KERNEL_TEST("NaN wins a reduction wherever it stands, and infinities are values") {
  for (const Reduce kind : {Reduce::sum, Reduce::max, Reduce::min}) {
    for (const Index place : {0, 70, 299}) {
      INFO("kind ", kind, " place ", place);
      Values values(300, -infinity);
      values.resize(600, infinity);
      values.resize(900, 1);
      values[600 + place] = nan;
      const Array out = output({3, 1}, DType::float32);
      queue().reduce(kind, out, input(values, {3, 300}, DType::float32));
      check_equal(out, {-infinity, infinity, nan});
    }
  }
}

LOCKSTEP_KERNEL_TEST("softmax normalises along the middle dimension") {
  for (const DType dtype : real_types) {
    for (const Shape& shape : {Shape{5, 10, 1}, Shape{2, 1031, 1}, Shape{2, 5, 37}, Shape{3, 1, 2},
                               Shape{0, 4, 1}, Shape{2, 0, 1}}) {
      const Values x = sample(shape, dtype, 1);
      Values logs;
      Values probabilities;
      Values sums(shape[0] * shape[2]);
      const Shape line{shape[2], 0, 1};
      for_each_element(
          shape, [&](Index i, const Shape& at) { sums[offset_of(at, line)] += std::exp(x[i]); });
      for_each_element(shape, [&](Index i, const Shape& at) {
        logs.push_back(x[i] - std::log(sums[offset_of(at, line)]));
        probabilities.push_back(std::exp(logs.back()));
      });
      INFO(dtype, " ", shape);
      const Array in = input(x, shape, dtype, Layout::row_major, 1);
      const Array out = output(shape, dtype);
      queue().softmax(out, in, false);
      check_close(out, probabilities);
      queue().softmax(out, in, true);
      check_close(out, logs, 1);
    }
  }
}

LOCKSTEP_KERNEL_TEST("softmax survives large and masked logits") {
  const Array in = input({1e8, 1e8, -infinity, -1e8, 0, nan, 0, 0}, {2, 4, 1}, DType::float32);
  const Array out = output(in.shape, DType::float32);
  queue().softmax(out, in, false);
  check_close(out, {0.5, 0.5, 0, 0, nan, nan, nan, nan});
  queue().softmax(out, in, true);
  check_close(out, {-std::log(2), -std::log(2), -infinity, -2e8, nan, nan, nan, nan});
}

}  // namespace lockstep::test::reduce_test
