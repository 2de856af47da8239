#include "lockstep/io/safetensors.hpp"
#include "lockstep/io/open.hpp"

#include "fuzz/target.hpp"

using namespace lockstep;

void fuzz(std::string_view input) {
  // An index would name other files; the JSON target covers it.
  const std::string path = test::as_file(input);
  if (detail::io::FileStart(detail::io::InputFile(path)).is_json()) return;
  const SafetensorsFile file = read_safetensors(path);
  for (const std::string& name : file.keys()) {
    test::require(file.shape(name).numel() <= 2 * std::ssize(input), "the values are in the file");
    if (file.dtype(name).find('F') != std::string::npos) {
      test::require(file.get<double>(name).shape() == file.shape(name), "the shape is kept");
      file.get<bfloat16>(name);
    } else {
      file.get<std::int64_t>(name);
      file.get<bool>(name);
    }
  }
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return lockstep::test::try_input(fuzz, data, size);
}
