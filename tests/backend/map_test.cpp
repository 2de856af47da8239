#include <doctest.h>

#include <cmath>

#include "backend/arrays.hpp"
#include "backend/instruction_sets.hpp"

namespace lockstep::test::map_test {

using namespace arrays;

/// The tests of the operations check each function's formula. This checks that a back end runs the
/// one that it is asked for, on every type that the function takes.
template <class F, class T>
void check_function() {
  constexpr DType dtype = dtype_of<T>;
  INFO("function ", math::Functions::index_of<F>(), " on ", dtype);
  const Shape shape{37};
  Values values[3];
  Array arrays[3];
  Operand operands[4];
  operands[3] = operand(Scalar(1));
  for (int i = 0; i < 3; ++i) {
    values[i] = sample(shape, dtype, i + 1);
    values[i][0] = 1;
    arrays[i] = input(values[i], shape, dtype);
    operands[i] = operand(arrays[i]);
  }
  Values expected;
  for (Index i = 0; i < shape.numel(); ++i) {
    using Exact = std::conditional_t<Floating<T>, double, T>;
    expected.push_back(static_cast<double>(
        math::call<F>(Exact(values[0][i]), Exact(values[1][i]), Exact(values[2][i]), Exact(1))));
  }
  const Array out = output(shape, dtype_of<math::Result<F, T>>);
  queue().map(math::Functions::index_of<F>(), out, {operands, F::arity});
  check_close(out, expected, 1);
}

template <class F, class... Types>
void check_function_on() {
  const auto check = [&]<class T>() {
    if constexpr (F::template accepts<T>) check_function<F, T>();
  };
  (check.template operator()<Types>(), ...);
}

LOCKSTEP_KERNEL_TEST("map applies every function to every type that it takes") {
  for (int function = 0; function < math::Functions::size; ++function) {
    math::Functions::with(function, [&]<class F>() {
      check_function_on<F, float, double, bfloat16, std::int64_t, std::uint8_t, bool>();
    });
  }
}

Values differences(const Values& x, const Values& y, DType dtype) {
  Values result;
  for (std::size_t i = 0; i < x.size(); ++i) result.push_back(rounded(x[i] - y[i], dtype));
  return result;
}

LOCKSTEP_KERNEL_TEST("map takes operands of any layouts") {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::int64}) {
    for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{5, 7}, Shape{2, 3, 5}, Shape{2, 521}}) {
      const Values x = sample(shape, dtype, 1);
      const Values y = sample(shape, dtype, 2);
      for (const Layout to : strided_layouts) {
        for (const Layout from : strided_layouts) {
          INFO(dtype, " ", shape, " from layout ", from, " to ", to);
          const Array out = output(shape, dtype, to);
          map_into<math::Sub>(out, input(x, shape, dtype, from), input(y, shape, dtype, to));
          check_equal(out, differences(x, y, dtype));
        }
      }
    }
  }
}

LOCKSTEP_KERNEL_TEST("map handles tails and operands that are misaligned each in its own way") {
  for (const DType dtype : real_types) {
    for (const Index count : {1, 3, 8, 17, 255, 1027}) {
      const Values x = sample(count, dtype, 1);
      const Values y = sample(count, dtype, 2);
      for (int misaligned = 0; misaligned < 4; ++misaligned) {
        INFO(dtype, " ", count, " misaligned operand ", misaligned);
        const Array out = output(count, dtype, Layout::row_major, misaligned == 0);
        map_into<math::Sub>(out, input(x, count, dtype, Layout::row_major, misaligned == 1),
                            input(y, count, dtype, Layout::row_major, misaligned == 2));
        check_equal(out, differences(x, y, dtype));
      }
    }
  }
}

LOCKSTEP_KERNEL_TEST("map broadcasts rows, columns and single elements") {
  const Shape shape{3, 530};
  const Values x = sample(shape, DType::float32, 1);
  for (const Shape& small : {Shape{1, 530}, Shape{3, 1}, Shape{1, 1}}) {
    INFO(small);
    const Values y = sample(small, DType::float32, 2);
    Array repeated = input(y, small, DType::float32);
    expand_view(repeated, shape);
    Values spread;
    for_each_element(shape, [&](Index, const Shape& at) {
      spread.push_back(y[offset_of(at, repeated.strides)]);
    });
    const Array out = output(shape, DType::float32);
    map_into<math::Sub>(out, input(x, shape, DType::float32), repeated);
    check_equal(out, differences(x, spread, DType::float32));
  }
}

LOCKSTEP_KERNEL_TEST("map takes a number in any place, and may write over an operand") {
  for (const DType dtype : {DType::float32, DType::float64, DType::bfloat16, DType::int64}) {
    INFO(dtype);
    const Values x = sample(1027, dtype, 1);
    const Values threes(x.size(), 3);
    const Array array = input(x, 1027, dtype);
    const Array out = output(1027, dtype);
    map_into<math::Sub>(out, Scalar(3), array);
    check_equal(out, differences(threes, x, dtype));
    map_into<math::Sub>(array, array, Scalar(3));
    check_equal(array, differences(x, threes, dtype));
  }
  const Array chosen = output(3, DType::float32);
  map_into<math::Where>(chosen, input({1, 0, 1}, 3, DType::float32), Scalar(5), Scalar(7));
  check_equal(chosen, {5, 7, 5});
}

LOCKSTEP_KERNEL_TEST("a number beside bfloat16 is not rounded to bfloat16 first") {
  const Array out = output(1, DType::bfloat16);
  map_into<math::Sub>(out, Scalar(1 + 0x1p-10), input({1}, 1, DType::bfloat16));
  check_equal(out, {0x1p-10});
}

LOCKSTEP_KERNEL_TEST("map passes NaN and infinities on") {
  for (const DType dtype : real_types) {
    INFO(dtype);
    const Array x = input({nan, -infinity, infinity, 0}, 4, dtype);
    const Array out = output(4, dtype);
    map_into<math::Relu>(out, x);
    check_equal(out, {nan, 0, infinity, 0});
    map_into<math::Exp>(out, x);
    check_equal(out, {nan, 0, infinity, 1});
    map_into<math::Sigmoid>(out, x);
    check_equal(out, {nan, 0, 1, 0.5});
    map_into<math::Tanh>(out, x);
    check_equal(out, {nan, -1, 1, 0});
    map_into<math::Maximum>(out, Scalar(1), x);
    check_equal(out, {nan, 1, infinity, 1});
  }
}

LOCKSTEP_KERNEL_TEST(
    "exp, expm1, tanh, erf and sigmoid of float are accurate from underflow to overflow") {
  Values x;
  for (int i = -300; i <= 300; ++i) x.push_back(rounded(0.37 * i, DType::float32));
  for (int i = 0; i < 100; ++i) x.push_back(rounded(std::pow(-0.8, i), DType::float32));
  const Array in = input(x, x.size(), DType::float32);
  const auto check = [&]<class F>(F, double (*exact)(double)) {
    Values expected;
    for (const double value : x) expected.push_back(rounded(exact(value), DType::float32));
    const Array out = output(x.size(), DType::float32);
    map_into<F>(out, in);
    check_within(read(out), expected, 3e-7, 1e-32);
  };
  check(math::Exp{}, [](double value) { return std::exp(value); });
  check(math::Expm1{}, [](double value) { return std::expm1(value); });
  check(math::Tanh{}, [](double value) { return std::tanh(value); });
  check(math::Erf{}, [](double value) { return std::erf(value); });
  check(math::Sigmoid{}, [](double value) { return 1 / (1 + std::exp(-value)); });
}

LOCKSTEP_KERNEL_TEST("log of float is accurate from the subnormals to the greatest value") {
  Values x;
  for (int i = -275; i <= 239; ++i) x.push_back(rounded(std::exp(0.37 * i), DType::float32));
  for (int i = 0; i < 100; ++i) x.push_back(rounded(1 + std::pow(-0.8, i), DType::float32));
  Values expected;
  for (const double value : x) expected.push_back(std::log(value));
  const Array out = output(x.size(), DType::float32);
  map_into<math::Log>(out, input(x, x.size(), DType::float32));
  check_within(read(out), expected, 3e-7, 0);
}

}  // namespace lockstep::test::map_test
