#include <doctest.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "lockstep/core/bfloat16.hpp"
#include "lockstep/core/philox.hpp"
#include "lockstep/core/scalar.hpp"

namespace lockstep::test::numbers_test {

using namespace detail;

float through_bfloat16(float value) { return bfloat16(value); }

TEST_CASE("bfloat16 rounds to the nearest value, and ties to even") {
  CHECK(bfloat16(1.0F).bits == 0x3f80);
  CHECK(through_bfloat16(1 + 0x1p-8F) == 1);
  CHECK(through_bfloat16(1 + 0x1p-8F + 0x1p-23F) == 1 + 0x1p-7F);
  CHECK(through_bfloat16(-1 - 0x3p-8F) == -1 - 0x1p-6F);
  CHECK(std::isinf(through_bfloat16(std::numeric_limits<float>::max())));
}

TEST_CASE("every bfloat16 survives a trip through float") {
  int changed = 0;
  for (std::uint32_t bits = 0; bits <= 0xffff; ++bits) {
    const auto value = std::bit_cast<float>(bits << 16U);
    changed +=
        std::isnan(value) ? !std::isnan(through_bfloat16(value)) : bfloat16(value).bits != bits;
  }
  CHECK(changed == 0);
}

TEST_CASE("a NaN whose payload is in the lower half stays NaN in bfloat16") {
  CHECK(std::isnan(through_bfloat16(std::bit_cast<float>(0x7f800001U))));
  CHECK(std::isnan(through_bfloat16(std::bit_cast<float>(0xffffffffU))));
}

TEST_CASE("numeric_limits describes bfloat16") {
  using Limits = std::numeric_limits<bfloat16>;
  static_assert(Limits::max() == 0x1.fep127F && Limits::lowest() == -0x1.fep127F);
  static_assert(Limits::min() == 0x1p-126F && Limits::epsilon() == 0x1p-7F);
  static_assert(Limits::round_error() == 0.5F);
  static_assert(Limits::is_specialized && Limits::is_signed && Limits::is_bounded);
  static_assert(!Limits::is_integer && !Limits::is_exact && !Limits::is_modulo &&
                !Limits::is_iec559);
  static_assert(Limits::has_infinity && Limits::has_quiet_NaN && Limits::has_signaling_NaN);
  static_assert(Limits::radix == 2 && Limits::round_style == std::round_to_nearest);
  static_assert(Limits::digits == 8 && Limits::digits10 == 2 && Limits::max_digits10 == 4);
  static_assert(Limits::min_exponent == -125 && Limits::min_exponent10 == -37);
  static_assert(Limits::max_exponent == 128 && Limits::max_exponent10 == 38);
  CHECK(float(Limits::denorm_min()) == 0x1p-133F);
  CHECK(float(Limits::infinity()) == INFINITY);
  // The first bit of the fraction tells the two kinds of NaN apart.
  CHECK(std::isnan(Limits::quiet_NaN()));
  CHECK((Limits::quiet_NaN().bits & 0x40) != 0);
  CHECK(std::isnan(Limits::signaling_NaN()));
  CHECK((Limits::signaling_NaN().bits & 0x40) == 0);
}

TEST_CASE("a scalar keeps all 64 bits of an integer") {
  constexpr std::int64_t large = std::numeric_limits<std::int64_t>::max();
  CHECK(Scalar(large).as<std::int64_t>() == large);
  CHECK(Scalar(-2.75).as<std::int64_t>() == -2);
  CHECK(Scalar(0.5).as<bool>());
}

// The known answers that come with Random123, with each pair of words as one number, low word last.
TEST_CASE("Philox gives its authors' known answers") {
  const auto check = [](RandomBits bits, std::uint64_t low, std::uint64_t high) {
    CHECK(bits.low == low);
    CHECK(bits.high == high);
  };
  constexpr std::uint64_t ones = ~std::uint64_t{0};
  check(philox(0, 0, 0), 0xe169c58d'6627e8d5, 0x9b00dbd8'bc57ac4c);
  check(philox(ones, ones, ones), 0x41c83b0e'408f276d, 0x6d5451fd'a20bc7c6);
  check(philox(0x299f31d0'a4093822, 0x85a308d3'243f6a88, 0x03707344'13198a2e), 0x94fdcceb'd16cfe09,
        0x24126ea1'5001e420);
}

}  // namespace lockstep::test::numbers_test
