#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "lockstep/data/resize_transforms.hpp"
#include "lockstep/io/path.hpp"

// This folder is what <lockstep/images.hpp> adds, and the only one that uses image libraries. A
// decoder (jpeg.hpp, png.hpp) gives the file's own channels, interleaved. pixels.hpp converts them
// to the mode that is asked for, and turns them upright. image_folder.hpp lists a folder's files.
namespace lockstep {
namespace data {

/// The options of `read_image` and `decode_image`.
struct ReadImageOptions {
  /// The result's channels: "RGB", "RGB_ALPHA", "GRAY" or "GRAY_ALPHA". Alpha that is not asked
  /// for is dropped. "UNCHANGED" gives the file's own channels, and of a palette its indices, which
  /// suits masks.
  std::string mode = "RGB";
  /// Whether to turn and mirror the image as the camera's EXIF orientation says.
  bool apply_exif_orientation = true;
  /// An image of more pixels is refused before it is decoded. The default is Pillow's limit.
  std::int64_t max_pixels = 178'956'970;
  /// In the modes "RGB" and "GRAY", the grey level that shows through transparent pixels, such as
  /// 255 for white. Without it they give their stored colours, which are often black.
  std::optional<std::uint8_t> background{};
};

}  // namespace data

namespace detail {

/// Gives what `RandomResizedCrop` would make of the file's image, and decodes as little as it can.
Var read_resized_crop(const std::string& path, const data::ReadImageOptions& options,
                      const ResizedCropping& cropping);

void write_png(const AnyTensor& image, const std::string& path, int compression_level);

}  // namespace detail

namespace data {

/// Reads a JPEG or PNG file as a contiguous image `[channels, height, width]` on the CPU, which by
/// default is upright and RGB. The file's bytes tell its format, not its name. Of 16 bits it keeps
/// the upper 8. A file that cannot be read gives an `Error` with its path and the cause.
///
///     auto image = read_image("cat.jpg");
///     auto mask = read_image("cat.png", {.mode = "UNCHANGED"});
Tensor<std::uint8_t> read_image(const Path& file, const ReadImageOptions& options = {});

/// Does as `read_image`, for a file's contents in memory.
Tensor<std::uint8_t> decode_image(std::span<const std::byte> bytes,
                                  const ReadImageOptions& options = {});

/// Writes an image `[channels, height, width]` or `[height, width]` from any device as a PNG file.
/// 1 to 4 channels are grey, grey and alpha, RGB, and RGB and alpha. Real numbers are clamped to
/// the range from 0 to 1, and rounded to bytes. `compression_level` is from 0 to 9. The file is
/// replaced in one step. With several processes, call it on one of them.
template <class... T>
void write_png(const Tensor<T...>& image, const Path& file, int compression_level = 6) {
  static_assert(((Floating<T> || std::same_as<T, std::uint8_t>) && ...),
                "lockstep: write_png takes std::uint8_t or real numbers; convert with cast");
  detail::write_png(image, file.str(), compression_level);
}

}  // namespace data
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_IMAGES
#include "lockstep/data/images/image_file-inl.hpp"
#endif
