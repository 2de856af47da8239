#include <doctest.h>

#include <cstdint>

#include "backend/arrays.hpp"
#include "backend/instruction_sets.hpp"

namespace lockstep::test::copy_test {

using namespace arrays;

const Shape shapes[] = {{}, {1}, {0}, {3, 0, 2}, {7}, {1031}, {67, 5}, {2, 3, 1, 5}};

LOCKSTEP_KERNEL_TEST("fill writes every element of a view and nothing else") {
  for (const DType dtype : all_types) {
    for (const Shape& shape : shapes) {
      for (const Layout layout : strided_layouts) {
        INFO(dtype, " ", shape, " layout ", layout);
        const Array out = output(shape, dtype, layout, shape.dims() % 2);
        queue().fill(out, 3);
        check_equal(out, Values(shape.numel(), dtype == DType::boolean ? 1 : 3));
      }
    }
  }
}

LOCKSTEP_KERNEL_TEST("copy moves elements between any two layouts") {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::int64, DType::uint8}) {
    for (const Shape& shape : shapes) {
      const Values values = sample(shape, dtype, 1);
      for (const Layout from : strided_layouts) {
        const Array in = input(values, shape, dtype, from);
        for (const Layout to : strided_layouts) {
          INFO(dtype, " ", shape, " from layout ", from, " to ", to);
          const Array out = output(shape, dtype, to, shape.dims() % 2);
          queue().copy(out, in);
          check_equal(out, values);
        }
      }
    }
  }
}

LOCKSTEP_KERNEL_TEST("copy turns images to channels-last and back") {
  for (const Shape& shape : {Shape{2, 3, 9, 11}, Shape{2, 35, 6, 7}, Shape{1, 1, 4, 4}}) {
    INFO(shape);
    const Values values = sample(shape, DType::float32, 2);
    const Array turned = output(shape, DType::float32, Layout::channels_last);
    const Array back = output(shape, DType::float64);
    queue().copy(turned, input(values, shape, DType::float32));
    queue().copy(back, turned);
    check_equal(turned, values);
    check_equal(back, values);
  }
}

LOCKSTEP_KERNEL_TEST("copy walks eight dimensions that cannot be merged") {
  const Shape shape{2, 2, 2, 3, 2, 2, 2, 2};
  const Values values = sample(shape, DType::float32, 3);
  const Array out = output(shape, DType::float32, Layout::column_major);
  queue().copy(out, input(values, shape, DType::float32));
  check_equal(out, values);
}

LOCKSTEP_KERNEL_TEST("copy repeats what is broadcast") {
  Array column = input({1, 2}, {2, 1}, DType::float32);
  expand_view(column, {2, 2, 3});
  const Array out = output({2, 2, 3}, DType::float32);
  queue().copy(out, column);
  check_equal(out, {1, 1, 1, 2, 2, 2, 1, 1, 1, 2, 2, 2});
}

LOCKSTEP_KERNEL_TEST("copy converts between every two types") {
  const Shape shape{37};
  for (const DType from : all_types) {
    const Values values = sample(shape, from, 4);
    for (const DType to : all_types) {
      Values expected;
      for (const double value : values) {
        const double whole = std::trunc(value);
        expected.push_back(to == DType::boolean ? value != 0
                           : to == DType::int64 ? whole
                           : to == DType::uint8 ? whole + (whole < 0 ? 256 : 0)
                                                : rounded(value, to));
      }
      for (const Layout layout : {Layout::row_major, Layout::gapped}) {
        INFO(from, " to ", to, " layout ", layout);
        const Array out = output(shape, to);
        queue().copy(out, input(values, shape, from, layout));
        check_equal(out, expected);
      }
    }
  }
}

LOCKSTEP_KERNEL_TEST("reals that no integer holds convert alike on every back end") {
  const Array in = input({nan, infinity, -1e30, 300.5}, 4, DType::float64);
  const Array integers = output(4, DType::int64);
  const Array bytes = output(4, DType::uint8);
  queue().copy(integers, in);
  queue().copy(bytes, in);
  check_equal(integers, {-0x1p63, -0x1p63, -0x1p63, 300});
  check_equal(bytes, {0, 0, 0, 44});
}

LOCKSTEP_KERNEL_TEST("fill, copy and sequence keep all 64 bits of an integer") {
  constexpr Index large = (Index{1} << 62) + 1;
  const Array filled = output(2, DType::int64);
  const Array copied = output(2, DType::int64);
  Index seen[2] = {};
  queue().fill(filled, large);
  queue().copy(copied, filled);
  queue().download(seen, copied.data, sizeof seen);
  CHECK(seen[1] == large);
  queue().sequence(filled, large, -2);
  queue().download(seen, filled.data, sizeof seen);
  CHECK(seen[1] == large - 2);
}

LOCKSTEP_KERNEL_TEST("sequence counts from its start in steps") {
  for (const DType dtype : {DType::float32, DType::float64, DType::bfloat16, DType::int64}) {
    for (const Index count : {0, 1, 1031}) {
      INFO(dtype, " ", count);
      const double step = is_floating(dtype) ? 0.25 : 3;
      Values expected;
      for (Index i = 0; i < count; ++i) expected.push_back(rounded(-5 + i * step, dtype));
      const Array out = output(count, dtype, Layout::row_major, 1);
      queue().sequence(out, -5, step);
      check_equal(out, expected);
    }
  }
}

}  // namespace lockstep::test::copy_test
