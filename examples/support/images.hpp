#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <lockstep/lockstep.hpp>
#include <memory>
#include <stdexcept>
#include <string>

#include <stb_image.h>
#include <stb_image_write.h>

namespace example {

namespace ls = lockstep;

/// Red, green and blue [3, height, width], from 0 to 1. What is transparent becomes white.
inline ls::Tensor<float> read_image(const std::filesystem::path& path) {
  int width = 0;
  int height = 0;
  const std::unique_ptr<std::uint8_t, void (*)(void*)> pixels(
      stbi_load(path.c_str(), &width, &height, nullptr, STBI_rgb_alpha), &stbi_image_free);
  if (pixels == nullptr || width == 0 || height == 0) {
    const char* reason = pixels == nullptr ? stbi_failure_reason() : "no pixels";
    throw std::runtime_error("cannot read the image '" + path.string() + "' (" +
                             (reason != nullptr ? reason : "damaged") +
                             "); give a whole JPEG, PNG, BMP, GIF, TGA or PNM file");
  }
  const auto rgba =
      permute(ls::cast<float>(ls::from_blob(pixels.get(), {height, width, 4})) / 255, {2, 0, 1});
  const auto alpha = narrow(rgba, 0, 3, 1);
  return narrow(rgba, 0, 0, 3) * alpha + (1 - alpha);
}

/// The central square of an image, scaled to `size` pixels a side.
inline ls::Tensor<float> central_square(const ls::Tensor<float>& image, std::int64_t size) {
  const std::int64_t side = std::min(image.size(1), image.size(2));
  const auto rows = narrow(image, 1, (image.size(1) - side) / 2, side);
  return adaptive_avg_pool2d(narrow(rows, 2, (image.size(2) - side) / 2, side), size);
}

inline std::runtime_error cannot_write(const std::filesystem::path& path) {
  return std::runtime_error("cannot write '" + path.string() +
                            "'; name a file in a folder that exists and is writable");
}

/// Throws if the file cannot be written, and leaves it as it was.
inline void check_writable(const std::filesystem::path& path) {
  const bool existed = std::filesystem::exists(std::filesystem::symlink_status(path));
  if (!std::ofstream(path, std::ios::app)) throw cannot_write(path);
  if (!existed) std::filesystem::remove(path);
}

/// `grey` is [height, width], from 0 to 1.
inline void write_png(const std::filesystem::path& path, const ls::Tensor<float>& grey) {
  const auto bytes = ls::cast<std::uint8_t>(clamp(grey, 0, 1) * 255 + 0.5).to_vector();
  const auto width = static_cast<int>(grey.size(1));
  const auto height = static_cast<int>(grey.size(0));
  if (stbi_write_png(path.c_str(), width, height, 1, bytes.data(), width) == 0) {
    throw cannot_write(path);
  }
}

}  // namespace example
