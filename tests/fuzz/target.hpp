#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/backend/builtin.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep::test {

inline void require(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "not true: %s\n", claim);
  std::abort();
}

inline std::span<const std::byte> as_bytes(std::string_view input) {
  return std::as_bytes(std::span(input));
}

/// The path of a file in memory that holds `bytes`, until the next call.
inline std::string as_file(std::string_view bytes) {
  static const int file = ::memfd_create("input", 0);
  require(::ftruncate(file, 0) == 0 &&
              ::pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
          "the input can be written");
  return "/proc/self/fd/" + std::to_string(file);
}

/// A `lockstep::Error` is the right answer to bad input. Any other exception, a broken `require`, a
/// sanitizer's report, a hang or a huge allocation is a finding.
inline int try_input(void (*target)(std::string_view), const std::uint8_t* data, std::size_t size) {
  try {
    target({reinterpret_cast<const char*>(data), size});
  } catch (const Error& error) {
    require(error.what()[0] != '\0', "an error has a message");
  }
  return 0;
}

}  // namespace lockstep::test
