#include <doctest.h>

#include "backend/arrays.hpp"
#include "backend/instruction_sets.hpp"

namespace lockstep::test::scan_test {

using namespace arrays;

/// The factors are 1 and -1 and the terms small integers, so every result is exact.
void check_scan(DType dtype, const Shape& shape, bool has_factors, bool has_terms, bool reversed) {
  INFO(dtype, " ", shape, " factors ", has_factors, " terms ", has_terms, " reversed ", reversed);
  Values factors = sample(shape, DType::boolean, 1);
  for (double& factor : factors) factor = has_factors ? 2 * factor - 1 : 1;
  const Values terms = has_terms ? sample(shape, DType::int64, 2) : Values(factors.size());
  Values expected(factors.size());
  for_each_element({shape[0], shape[2]}, [&](Index, const Shape& line) {
    double state = has_terms ? 0 : 1;
    for (Index i = 0; i < shape[1]; ++i) {
      const Index at =
          (line[0] * shape[1] + (reversed ? shape[1] - 1 - i : i)) * shape[2] + line[1];
      expected[at] = state = factors[at] * state + terms[at];
    }
  });
  const Array out = output(shape, dtype);
  const Array a = input(factors, shape, dtype);
  const Array b = input(terms, shape, dtype);
  queue().scan(out, has_factors ? &a : nullptr, has_terms ? &b : nullptr, reversed);
  check_equal(out, expected);
}

LOCKSTEP_KERNEL_TEST("scan runs a recurrence along long, short and adjacent lines") {
  for (const Shape& shape : {Shape{2, 0, 3}, Shape{3, 275, 1}, Shape{2, 17, 3}, Shape{1, 2, 517}}) {
    for (int form = 2; form < 8; ++form) {
      check_scan(DType::float32, shape, (form & 4) != 0, (form & 2) != 0, (form & 1) != 0);
    }
    check_scan(DType::float64, shape, true, true, true);
    check_scan(DType::int64, shape, true, true, false);
  }
}

LOCKSTEP_KERNEL_TEST("copy reads a view whose dimensions are reversed") {
  const Shape shape{3, 40};
  for (const DType dtype : {DType::float32, DType::uint8}) {
    const Values values = sample(shape, dtype, 1);
    for (const int dim : {0, 1}) {
      Values expected;
      for_each_element(shape, [&](Index, Shape at) {
        at[dim] = shape[dim] - 1 - at[dim];
        expected.push_back(values[offset_of(at, row_major_strides(shape))]);
      });
      const Array out = output(shape, dtype);
      queue().copy(out, reversed_view(input(values, shape, dtype), dim));
      check_equal(out, expected);
    }
  }
}

}  // namespace lockstep::test::scan_test
