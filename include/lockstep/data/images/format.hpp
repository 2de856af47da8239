#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/core/shape.hpp"
#include "lockstep/data/input.hpp"

namespace lockstep::detail::images {

/// Names the format of an image from its first bytes. The name is empty for anything else.
inline std::string_view format_of(std::span<const std::byte> bytes) {
  using namespace std::string_view_literals;
  const std::string_view head = as_text(bytes);
  const auto has = [&](std::size_t offset, std::string_view mark) {
    return head.size() >= offset && head.substr(offset).starts_with(mark);
  };
  if (has(0, "\xff\xd8\xff")) return "JPEG";
  if (has(0, "\x89PNG\r\n\x1a\n")) return "PNG";
  if (has(0, "GIF87a") || has(0, "GIF89a")) return "GIF";
  if (has(0, "BM") && has(6, "\0\0\0\0"sv)) return "BMP";
  if (has(0, "RIFF") && has(8, "WEBP")) return "WebP";
  if (has(0, "II*\0"sv) || has(0, "MM\0*"sv)) return "TIFF";
  if (has(4, "ftyphei") || has(4, "ftyphev") || has(4, "ftypmif1")) return "HEIC";
  if (has(4, "ftypavi")) return "AVIF";
  if (has(0, "\xff\x0a") || has(4, "JXL ")) return "JPEG XL";
  if (has(4, "jP  ")) return "JPEG 2000";
  if (has(0, "8BPS")) return "PSD";
  if (has(0, "P4\n") || has(0, "P5\n") || has(0, "P6\n")) return "PNM";
  return {};
}

inline bool is_decoded(std::string_view format) { return format == "JPEG" || format == "PNG"; }

/// An image file's contents, and how errors about them start.
struct EncodedImage {
  [[noreturn]] void refuse_truncated() const {
    fail(label, " is truncated after ", bytes.size(), " bytes; download or copy it again");
  }

  [[noreturn]] void refuse_damaged(const char* reason) const {
    fail(label, " is a damaged or unusual ", format_of(bytes), " file: ", reason,
         "; copy it again, save it anew with another program, or remove it");
  }

  [[noreturn]] void refuse_format() const {
    const std::string_view format = format_of(bytes);
    if (!format.empty()) {
      fail(label, " has the format ", format, "; only JPEG and PNG are read, so convert it");
    }
    const char* mistake = familiar_mistake(as_text(bytes).substr(0, 512));
    fail(label, " is not a JPEG or PNG image: ",
         mistake != nullptr ? mistake : "it does not start as one; convert, replace or remove it");
  }

  void check_size(Pair size) const {
    if (size.height * size.width <= max_pixels) return;
    fail(label, " is too large: it has ", size.width, " x ", size.height, " pixels, and the limit ",
         "is ", max_pixels, "; shrink it, or raise .max_pixels");
  }

  std::span<const std::byte> bytes;
  std::string label;
  std::int64_t max_pixels;
};

}  // namespace lockstep::detail::images
