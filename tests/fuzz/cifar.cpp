#include "lockstep/data/cifar.hpp"

#include "fuzz/target.hpp"

using namespace lockstep;

void fuzz(std::string_view input) {
  test::require(data::parse_cifar10(test::as_bytes(input)).size() > 0, "a batch has images");
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return lockstep::test::try_input(fuzz, data, size);
}
