#pragma once

#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>

namespace example {

/// Throws if the file cannot be written, and leaves it as it was. Call it before training, so that
/// a bad path fails early and an earlier result stays until there is a new one.
inline void check_writable(const std::string& path) {
  const bool existed = std::filesystem::exists(std::filesystem::symlink_status(path));
  if (!std::ofstream(path, std::ios::app)) {
    throw std::runtime_error("cannot write '" + path +
                             "'; name a file in a folder that exists and is writable");
  }
  if (!existed) std::filesystem::remove(path);
}

}  // namespace example
