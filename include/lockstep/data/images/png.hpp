#pragma once

#include <png.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <optional>
#include <span>
#include <string>

#include "lockstep/data/images/format.hpp"
#include "lockstep/data/images/pixels.hpp"

// libpng's handlers throw, which unwinds through its frames as the `longjmp` of a C program would.
namespace lockstep::detail::images {

/// libpng warns of things that leave the pixels intact, such as a wrong colour profile.
inline void ignore_png_warning(png_structp /*png*/, png_const_charp /*message*/) {}

/// Owns libpng's state for reading or for writing.
struct PngState {
  PngState(png_structp made, void (*destroy)(png_structpp, png_infopp))
      : png(made), info(png_create_info_struct(made)), destroy_(destroy) {
    if (info != nullptr) return;
    destroy_(&png, &info);
    throw std::bad_alloc();
  }
  PngState(const PngState&) = delete;
  PngState& operator=(const PngState&) = delete;
  ~PngState() { destroy_(&png, &info); }

  png_structp png;
  png_infop info;

 private:
  void (*destroy_)(png_structpp, png_infopp);
};

struct DecodedPng {
  Array pixels;
  /// Starts with `exif_mark`, or is empty.
  std::string exif;
};

/// Returns the image interleaved, with the channels of `channels_of_mode`.
inline DecodedPng decode_png(const EncodedImage& file, int channels,
                             std::optional<std::uint8_t> background) {
  struct Source {
    const EncodedImage& image;
    std::span<const std::byte> left;
  } source{file, file.bytes};
  const auto on_error = [](png_structp png, png_const_charp reason) {
    static_cast<Source*>(png_get_error_ptr(png))->image.refuse_damaged(reason);
  };
  const PngState state(
      png_create_read_struct(PNG_LIBPNG_VER_STRING, &source, on_error, ignore_png_warning),
      [](png_structpp png, png_infopp info) { png_destroy_read_struct(png, info, nullptr); });
  png_set_read_fn(state.png, &source, [](png_structp png, png_bytep to, std::size_t count) {
    Source& from = *static_cast<Source*>(png_get_io_ptr(png));
    if (count > from.left.size()) from.image.refuse_truncated();
    if (count > 0) std::memcpy(to, from.left.data(), count);
    from.left = from.left.subspan(count);
  });
  png_set_user_limits(state.png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  png_read_info(state.png, state.info);
  const Pair size{png_get_image_height(state.png, state.info),
                  png_get_image_width(state.png, state.info)};
  file.check_size(size);

  if (channels != 0) {
    png_set_expand(state.png);
    png_set_strip_16(state.png);
  } else if (png_get_bit_depth(state.png, state.info) == 16) {
    fail(file.label, " has 16 bits a channel, which bytes cannot hold unchanged; save it with 8, ",
         "or choose the mode GRAY or RGB, which keeps the upper 8");
  } else {
    png_set_packing(state.png);
  }
  const int passes = png_set_interlace_handling(state.png);
  png_read_update_info(state.png, state.info);
  const Array image = interleaved_image(png_get_channels(state.png, state.info), size);
  for (int pass = 0; pass < passes; ++pass) {
    for (std::int64_t y = 0; y < size.height; ++y) {
      png_read_row(state.png, image.as<std::uint8_t>() + y * image.strides[1], nullptr);
    }
  }
  png_read_end(state.png, state.info);

  if (background && channels % 2 == 1 && image.shape[0] % 2 == 0) lay_over(image, *background);
  DecodedPng decoded{with_channels(image, channels, false), {}};
  png_bytep exif = nullptr;
  png_uint_32 length = 0;
  if (png_get_eXIf_1(state.png, state.info, &length, &exif) != 0) {
    decoded.exif.append(exif_mark).append(reinterpret_cast<const char*>(exif), length);
  }
  return decoded;
}

/// Returns the contents of a file, for an interleaved image of 1 to 4 channels.
inline std::string encode_png(const Array& image, int compression_level) {
  const auto on_error = [](png_structp, png_const_charp reason) {
    fail("write_png: libpng refuses the image: ", reason, "; write a smaller one");
  };
  const PngState state(
      png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, on_error, ignore_png_warning),
      png_destroy_write_struct);
  std::string contents;
  const auto append = [](png_structp png, png_bytep from, std::size_t count) {
    static_cast<std::string*>(png_get_io_ptr(png))->append(reinterpret_cast<char*>(from), count);
  };
  png_set_write_fn(state.png, &contents, append, [](png_structp) {});
  png_set_user_limits(state.png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  png_set_compression_level(state.png, compression_level);
  const int types[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GA, PNG_COLOR_TYPE_RGB,
                       PNG_COLOR_TYPE_RGBA};
  png_set_IHDR(state.png, state.info, image.shape[2], image.shape[1], 8, types[image.shape[0] - 1],
               PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  png_write_info(state.png, state.info);
  for (std::int64_t y = 0; y < image.shape[1]; ++y) {
    png_write_row(state.png, image.as<std::uint8_t>() + y * image.strides[1]);
  }
  png_write_end(state.png, nullptr);
  return contents;
}

}  // namespace lockstep::detail::images
