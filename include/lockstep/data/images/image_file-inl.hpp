#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/data/images/image_file.hpp"
#include "lockstep/data/images/jpeg.hpp"
#include "lockstep/data/images/png.hpp"
#include "lockstep/data/mapped_file.hpp"
#include "lockstep/io/host_values.hpp"
#include "lockstep/io/replace_file.hpp"

namespace lockstep {
namespace detail {
namespace images {

/// Returns the upright image in row-major order, or with `cropping` what that makes of it.
inline Var decoded(const char* operation, const EncodedImage& file,
                   const data::ReadImageOptions& options,
                   const ResizedCropping* cropping = nullptr) {
  const int channels = channels_of_mode(operation, options.mode);
  const std::string_view format = format_of(file.bytes);
  if (!is_decoded(format)) file.refuse_format();
  Array image;
  if (format == "PNG") {
    const DecodedPng png = decode_png(file, channels, options.background);
    const bool turns = options.apply_exif_orientation && !png.exif.empty();
    image = upright(png.pixels, turns ? exif_orientation(png.exif) : 1);
  } else {
    JpegDecoder jpeg(file);
    const int orientation = options.apply_exif_orientation ? jpeg.orientation() : 1;
    if (cropping != nullptr && orientation == 1) {
      const ImageWindow window = cropping->draw_window(jpeg.size());
      return cropping->resized(jpeg.read(channels, window.corner, window.size), false);
    }
    image = upright(jpeg.read(channels, 0, jpeg.size()), orientation);
  }
  if (cropping == nullptr) return Var(image);
  const ImageWindow window = cropping->draw_window(size_of_image(image));
  return cropping->resized(view_of_window(image, window.corner, window.size), false);
}

/// Rounds real numbers from 0 to 1, on any device, to bytes on the host. NaN becomes 0.
inline Array reals_to_bytes(const Array& image) {
  const Array in = io::on_host(image, DType::float32);
  const Array out = empty_array(in.shape, DType::uint8, in.device());
  std::transform(in.as<float>(), in.as<float>() + in.numel(), out.as<std::uint8_t>(), [](float x) {
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): this is how torchvision rounds.
    return static_cast<std::uint8_t>(x > 0 ? std::min(x, 1.F) * 255 + 0.5F : 0);
  });
  return out;
}

}  // namespace images

LOCKSTEP_INLINE Var read_resized_crop(const std::string& path,
                                      const data::ReadImageOptions& options,
                                      const ResizedCropping& cropping) {
  const MappedFile file("read_image", path);
  return images::decoded("read_image", {file.bytes(), file.label(), options.max_pixels}, options,
                         &cropping);
}

LOCKSTEP_INLINE void write_png(const AnyTensor& image, const std::string& path,
                               int compression_level) {
  Shape shape = image.shape();
  if (shape.dims() == 2) shape.insert(0, 1);
  if (shape.dims() != 3 || shape[0] > 4 || shape.numel() == 0) {
    fail<ShapeError>("write_png: the image has shape ", image.shape(), "; give [height, width] or ",
                     "[channels, height, width], with 1 to 4 channels and at least one pixel");
  }
  if (compression_level < 0 || compression_level > 9) {
    fail("write_png: compression_level is ", compression_level, "; it must be from 0 to 9");
  }
  if (path.empty() || io::is_folder(path)) {
    fail("write_png: '", path, "' is a folder; give a file's name, such as image.png");
  }
  const Array& given = detail::var(image).array();
  const Array host =
      is_floating(given.dtype) ? images::reals_to_bytes(given) : io::on_host(given, given.dtype);
  const Array pixels = images::interleaved_image(shape[0], {shape[1], shape[2]});
  copy_array(pixels, relabelled(host, shape));
  const std::string contents = images::encode_png(pixels, compression_level);
  try {
    io::replace_file(
        path, [&](io::Replacement& file) { file.write(0, contents.data(), contents.size()); });
  } catch (const CheckpointError& error) {
    fail("write_png: '", path, "': ", error.what());
  }
}

}  // namespace detail

namespace data {

LOCKSTEP_INLINE Tensor<std::uint8_t> read_image(const Path& file, const ReadImageOptions& options) {
  const detail::MappedFile mapped("read_image", file.str());
  return detail::typed<std::uint8_t>(detail::images::decoded(
      "read_image", {mapped.bytes(), mapped.label(), options.max_pixels}, options));
}

LOCKSTEP_INLINE Tensor<std::uint8_t> decode_image(std::span<const std::byte> bytes,
                                                  const ReadImageOptions& options) {
  return detail::typed<std::uint8_t>(detail::images::decoded(
      "decode_image", {bytes, "decode_image: the data", options.max_pixels}, options));
}

}  // namespace data
}  // namespace lockstep
