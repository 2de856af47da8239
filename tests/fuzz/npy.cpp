#include "lockstep/data/npy.hpp"

#include "fuzz/target.hpp"

using namespace lockstep;

void fuzz(std::string_view input) {
  const Shape shape = data::parse_npy<double>(test::as_bytes(input)).shape();
  test::require(data::parse_npy<std::int64_t>(test::as_bytes(input)).shape() == shape,
                "the shape does not depend on the type");
  data::parse_npy<std::uint8_t>(test::as_bytes(input));
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return lockstep::test::try_input(fuzz, data, size);
}
