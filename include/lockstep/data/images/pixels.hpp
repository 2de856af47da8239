#pragma once

#include <libexif/exif-data.h>

#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <string_view>

#include "lockstep/backend/array.hpp"
#include "lockstep/backend/cpu/simd.hpp"

// What follows decoding. Images are [channels, height, width] throughout, with the channels
// innermost in memory until `upright` copies them.
namespace lockstep::detail::images {

inline Array interleaved_image(std::int64_t channels, Pair size) {
  return empty_array({channels, size.height, size.width}, {1, size.width * channels, channels},
                     DType::uint8, Device());
}

/// Returns the number of channels that a mode asks for, or 0 for the file's own.
inline int channels_of_mode(const char* operation, const std::string& mode) {
  const char* const modes[] = {"UNCHANGED", "GRAY", "GRAY_ALPHA", "RGB", "RGB_ALPHA"};
  for (int channels = 0; channels <= 4; ++channels) {
    if (mode == modes[channels]) return channels;
  }
  fail(operation, ": mode is '", mode, "'; choose RGB, RGB_ALPHA, GRAY, GRAY_ALPHA or UNCHANGED");
}

/// Converts between grey and RGB, with or without alpha, by Pillow's arithmetic. With `is_cmyk`,
/// the four channels of `in` are inks.
inline Array with_channels(const Array& in, int channels, bool is_cmyk) {
  const std::int64_t own = in.shape[0];
  if (channels == 0 || (channels == own && !is_cmyk)) return in;
  const Array out = interleaved_image(channels, {in.shape[1], in.shape[2]});
  auto* to = out.as<std::uint8_t>();
  for (std::int64_t y = 0; y < in.shape[1]; ++y) {
    const std::uint8_t* from = in.as<std::uint8_t>() + y * in.strides[1];
    for (std::int64_t x = in.shape[2]; x > 0; --x, from += own, to += channels) {
      int rgb[3];
      for (int c = 0; c < 3; ++c) {
        rgb[c] = is_cmyk ? ((255 - from[c]) * (255 - from[3]) + 127) / 255 : from[own < 3 ? 0 : c];
      }
      if (channels < 3) {
        to[0] = (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16;
      } else {
        for (int c = 0; c < 3; ++c) to[c] = rgb[c];
      }
      if (channels % 2 == 0) to[channels - 1] = own % 2 == 0 && !is_cmyk ? from[own - 1] : 255;
    }
  }
  return out;
}

/// Blends the colours of an interleaved image with a grey level, by the alpha in its last channel.
inline void lay_over(const Array& image, int background) {
  const std::int64_t colours = image.shape[0] - 1;
  auto* pixel = image.as<std::uint8_t>();
  for (std::int64_t left = image.shape[1] * image.shape[2]; left > 0;
       --left, pixel += colours + 1) {
    const int alpha = pixel[colours];
    for (std::int64_t c = 0; c < colours; ++c) {
      pixel[c] = (pixel[c] * alpha + background * (255 - alpha) + 127) / 255;
    }
  }
}

inline constexpr std::string_view exif_mark{"Exif\0\0", 6};

/// Returns the orientation, from 1 to 8, in EXIF data that starts with `exif_mark`. It is 1, which
/// means upright, if the data has none or is damaged.
inline int exif_orientation(std::string_view exif) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (data == nullptr) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(exif.data()), exif.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->size < 2) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  const std::int64_t value = entry->format == EXIF_FORMAT_LONG && entry->size >= 4
                                 ? exif_get_long(entry->data, order)
                                 : exif_get_short(entry->data, order);
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

/// Returns an interleaved image in row-major order, turned and mirrored as `orientation` says.
inline Array upright(const Array& in, int orientation) {
  View view = in;
  if (orientation >= 5) permute_view(view, {0, 2, 1});
  if (orientation == 3 || orientation == 4 || orientation >= 7) view = reversed_view(view, 1);
  if (orientation % 4 >= 2) view = reversed_view(view, 2);
  const Array out = empty_array(view.shape, DType::uint8, in.device());
  if (orientation != 1 || in.shape[0] != 3 || !is_dense(in)) {
    out.queue().copy(out, view);
    return out;
  }
  // The usual case has a loop of its own, which vectorises and is several times as fast.
  cpu::vectorized<float>([to = out.as<std::uint8_t>(), from = in.as<std::uint8_t>(),
                          area = in.numel() / 3]() LOCKSTEP_IN_LOOP {
    cpu::for_each_lane(area, [&](std::int64_t i) {
      cpu::unrolled<3>([&](int c) { to[c * area + i] = from[3 * i + c]; });
    });
  });
  return out;
}

}  // namespace lockstep::detail::images
