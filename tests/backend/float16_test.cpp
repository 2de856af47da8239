#include <doctest.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "backend/arrays.hpp"
#include "backend/instruction_sets.hpp"

// The conversions of float16, on all of its values. The expected ones come from IEEE 754's formula.
namespace lockstep::test::float16_test {

using namespace arrays;
using Bits = std::vector<std::uint16_t>;
using Floats = std::vector<float>;

/// The pattern of infinity counts as 65536, the next value if the exponents went on.
float magnitude_of(int bits) {
  const int exponent = bits / 1024 % 32;
  return std::ldexp(float(bits % 1024 + (exponent > 0 ? 1024 : 0)), std::max(exponent, 1) - 25);
}

template <class To, class From>
std::vector<To> copied(const std::vector<From>& values, DType to, DType from) {
  const Array in = empty_array(std::ssize(values), from, device());
  const Array out = empty_array(std::ssize(values), to, device());
  std::vector<To> result(values.size());
  queue().upload(in.data, values.data(), extent_bytes(in));
  queue().copy(out, in);
  queue().download(result.data(), out.data, extent_bytes(out));
  return result;
}

LOCKSTEP_KERNEL_TEST("every float16 widens to its own value") {
  Bits all(0x10000);
  for (int bits = 0; bits < 0x10000; ++bits) all[bits] = static_cast<std::uint16_t>(bits);
  const Floats found = copied<float>(all, DType::float32, DType::float16);
  int wrong = 0;
  for (int bits = 0; bits < 0x10000; ++bits) {
    const int size = bits % 0x8000;
    const float expected = size == 0x7c00 ? INFINITY : magnitude_of(size);
    const bool is_right =
        std::fabs(found[bits]) == expected && std::signbit(found[bits]) == (bits != size);
    wrong += (size > 0x7c00 ? std::isnan(found[bits]) : is_right) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

LOCKSTEP_KERNEL_TEST("a float rounds to the nearest float16, and ties to even") {
  Floats values;
  Bits expected;
  const auto add = [&](float value, int bits) {
    values.insert(values.end(), {value, -value});
    expected.insert(expected.end(), {std::uint16_t(bits), std::uint16_t(bits + 0x8000)});
  };
  for (const float huge : {65536.F, 1e5F, std::numeric_limits<float>::max(), INFINITY}) {
    add(huge, 0x7c00);
  }
  add(std::numeric_limits<float>::denorm_min(), 0);
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const float tie = (magnitude_of(bits) + magnitude_of(bits + 1)) / 2;
    add(magnitude_of(bits), bits);
    add(std::nextafter(tie, 0.F), bits);
    add(tie, bits + bits % 2);
    add(std::nextafter(tie, INFINITY), bits + 1);
  }
  const bool are_right = copied<std::uint16_t>(values, DType::float16, DType::float32) == expected;
  CHECK(are_right);
  // The payload of this NaN is all in the digits that are dropped.
  const std::vector<std::uint32_t> nans(17, 0x7f800001);
  for (const int bits : copied<std::uint16_t>(nans, DType::float16, DType::float32)) {
    CHECK(bits % 0x8000 > 0x7c00);
  }
}

TEST_CASE("numeric_limits describes float16") {
  using Limits = std::numeric_limits<float16>;
  static_assert(float16(1).bits == 0x3c00 && float16(0x1.8p-24F).bits == 2);
  static_assert(Limits::max() == 65504 && Limits::lowest() == -65504);
  static_assert(Limits::min() == 0x1p-14F && Limits::denorm_min() == 0x1p-24F);
  static_assert(Limits::epsilon() == 0x1p-10F && Limits::round_error() == 0.5F);
  static_assert(Limits::is_specialized && Limits::is_iec559 && Limits::infinity() == INFINITY);
  static_assert(Limits::digits == 11 && Limits::digits10 == 3 && Limits::max_digits10 == 5);
  static_assert(Limits::min_exponent == -13 && Limits::min_exponent10 == -4);
  static_assert(Limits::max_exponent == 16 && Limits::max_exponent10 == 4);
  static_assert(static_cast<int>(DType::boolean) == 5, "released values keep their numbers");
  CHECK(std::isnan(Limits::quiet_NaN()));
  CHECK(std::isnan(Limits::signaling_NaN()));
  CHECK((Limits::signaling_NaN().bits & 0x200) == 0);
}

}  // namespace lockstep::test::float16_test
