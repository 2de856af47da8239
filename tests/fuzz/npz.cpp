#include "lockstep/data/npz.hpp"

#include "fuzz/target.hpp"

using namespace lockstep;

void fuzz(std::string_view input) {
  const data::NpzFile file = data::parse_npz(test::as_bytes(input));
  for (const std::string& name : file.keys()) {
    test::require(file.contains(name), "a listed array is found");
    const Shape shape = file.shape(name);
    test::require(file.get<double>(name).shape() == shape, "an array has its header's shape");
    file.get<std::uint8_t>(name);
  }
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return lockstep::test::try_input(fuzz, data, size);
}
