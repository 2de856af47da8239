#pragma once

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "lockstep/io/host_values.hpp"
#include "lockstep/io/tensorboard/png.hpp"

namespace lockstep::detail::tensorboard {

/// Lays out a batch of images as PyTorch does: eight in a row, on black, and grey as RGB.
class ImageGrid {
 public:
  /// Checks the tensor against `dataformats`, which names its dimensions, and does not read it.
  ImageGrid(const char* operation, const Array& tensor, const std::string& dataformats)
      : images_(tensor) {
    images_.shape = Shape::filled(4, 1);
    images_.strides = Shape::filled(4, 1);
    int found = 0;
    bool has_plane = true;
    for (int d = 0; d < 4; ++d) {
      const auto letter = std::ranges::find(dataformats, "NHWC"[d],
                                            [](unsigned char c) { return char(std::toupper(c)); });
      const auto place = static_cast<int>(letter - dataformats.begin());
      if (letter == dataformats.end() || place >= tensor.dims()) {
        has_plane = has_plane && d != 1 && d != 2;
        continue;
      }
      ++found;
      images_.shape[d] = tensor.shape[place];
      images_.strides[d] = tensor.strides[place];
    }
    if (!has_plane || found != tensor.dims() || found != std::ssize(dataformats)) {
      fail<ShapeError>(operation, ": the tensor has shape ", tensor.shape, " but dataformats is '",
                       dataformats, "'; name each dimension once, as in HW, CHW, HWC or NCHW");
    }
    if (tensor.numel() == 0 || images_.shape[3] > 4) {
      fail<ShapeError>(operation, ": as ", dataformats, ", the shape ", tensor.shape, " has ",
                       images_.shape[3], " channels and ", tensor.numel(),
                       " values; give at least ",
                       "one pixel of 1 to 4 channels, or set dataformats to the tensor's order");
    }
    if (tensor.numel() > most_values) {
      fail<ShapeError>(operation, ": the tensor has shape ", tensor.shape, ", which is more than ",
                       most_values, " values; log fewer images, or smaller ones");
    }
  }

  /// Reads the tensor, and returns the field of `Summary.Value` for an image.
  std::string summary() const {
    const Array copy = io::on_host(images_, DType::float32);
    const float scale = images_.dtype == DType::uint8 ? 1 : 255;
    const std::int64_t count = copy.shape[0], height = copy.shape[1], width = copy.shape[2];
    const std::int64_t given = copy.shape[3], channels = given == 1 ? 3 : given;
    const std::int64_t across = std::min<std::int64_t>(count, 8), down = (count - 1) / across + 1;
    const std::int64_t pitch = 1 + across * width * channels;

    std::string rows(static_cast<std::size_t>(down * height * pitch), '\0');
    const float* pixel = copy.as<float>();
    for (std::int64_t n = 0; n < count; ++n) {
      for (std::int64_t y = 0; y < height; ++y) {
        char* out = &rows[(n / across * height + y) * pitch + 1 + n % across * width * channels];
        for (std::int64_t x = 0; x < width; ++x, pixel += given) {
          for (std::int64_t c = 0; c < channels; ++c) {
            const float level = pixel[given == 1 ? 0 : c] * scale;
            *out++ = static_cast<char>(level > 0 ? static_cast<int>(std::min(level, 255.0F)) : 0);
          }
        }
      }
    }
    return bytes_field(4,
                       integer_field(1, down * height) + integer_field(2, across * width) +
                           integer_field(3, channels) +
                           bytes_field(4, png_file(rows, down * height, across * width, channels)));
  }

 private:
  static constexpr std::int64_t most_values = std::int64_t{1} << 28U;

  Array images_;  ///< A view as [N, height, width, channels].
};

}  // namespace lockstep::detail::tensorboard
