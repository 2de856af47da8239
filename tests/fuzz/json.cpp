#include "lockstep/io/json.hpp"

#include "fuzz/target.hpp"
#include "lockstep/io/open.hpp"

using namespace lockstep::detail::io;

void fuzz(std::string_view input) {
  JsonReader json(input);
  if (json.peek() == '"') {
    const std::string text = json.string();
    try {
      lockstep::test::require(JsonReader(json_string(text)).string() == text, "text survives");
    } catch (const lockstep::Error&) {
      lockstep::test::require(false, "what was read can be written");
    }
  } else {
    json.skip();
  }
  json.finish();
  parse_index(input);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return lockstep::test::try_input(fuzz, data, size);
}
