#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string_view>

// jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h.
#include <jpeglib.h>

#include <jerror.h>

#include "lockstep/data/host_image.hpp"
#include "lockstep/data/images/format.hpp"
#include "lockstep/data/images/pixels.hpp"

namespace lockstep::detail::images {

/// Reads a JPEG file's header, and then once its pixels. libjpeg's handlers throw, which unwinds
/// through its frames as the `longjmp` of a C program would.
class JpegDecoder {
 public:
  explicit JpegDecoder(const EncodedImage& file) : file_(file) {
    info_.err = jpeg_std_error(&errors_);
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    info_.client_data = this;
    jpeg_create_decompress(&info_);
    jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(file.bytes.data()),
                 file.bytes.size());
    jpeg_save_markers(&info_, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&info_, TRUE);
    file.check_size(size());
    is_one_scan_ = jpeg_has_multiple_scans(&info_) == FALSE && info_.arith_code == FALSE;
  }

  Pair size() const { return {info_.image_height, info_.image_width}; }

  int orientation() const {
    for (auto* marker = info_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(exif_mark)) return exif_orientation(data);
    }
    return 1;
  }

  /// Returns a window of the image, interleaved, with the channels of `channels_of_mode`.
  Array read(int channels, Pair corner, Pair window) {
    if (info_.out_color_space == JCS_GRAYSCALE && channels == 3) info_.out_color_space = JCS_RGB;
    if (info_.out_color_space == JCS_UNKNOWN) file_.refuse_damaged("its colours are not known");
    jpeg_start_decompress(&info_);
    JDIMENSION left = 0;
    JDIMENSION width = info_.output_width;
    Pair rows_and_columns = size();
    // A file that lacks its last marker is read whole, so that every window finds it truncated.
    if (window != size() && is_one_scan_ && as_text(file_.bytes).ends_with("\xff\xd9")) {
      // Colours are interpolated between neighbours, so the outermost columns would differ.
      constexpr std::int64_t margin = 8;
      left = std::max<std::int64_t>(corner.width - margin, 0);
      width = std::min(corner.width + window.width + margin, size().width) - left;
      jpeg_crop_scanline(&info_, &left, &width);
      jpeg_skip_scanlines(&info_, corner.height);
      corner = Pair(0, corner.width - left);
      rows_and_columns = Pair(window.height, width);
    }
    const Array image = interleaved_image(info_.output_components, rows_and_columns);
    for (std::int64_t y = 0; y < rows_and_columns.height; ++y) {
      JSAMPROW row = image.as<std::uint8_t>() + y * image.strides[1];
      jpeg_read_scanlines(&info_, &row, 1);
    }
    // libjpeg turns YCCK into CMYK. Writers follow Adobe, and store 255 for no ink.
    const bool is_cmyk = info_.out_color_space == JCS_CMYK;
    if (is_cmyk) {
      std::for_each_n(image.as<std::uint8_t>(), image.numel(), [](auto& ink) { ink = 255 - ink; });
    }
    return with_channels(view_of_window(image, corner, window), channels, is_cmyk);
  }

 private:
  [[noreturn]] static void on_error(j_common_ptr info) {
    const auto& decoder = *static_cast<JpegDecoder*>(info->client_data);
    if (decoder.has_ended_) decoder.file_.refuse_truncated();
    char reason[JMSG_LENGTH_MAX];
    info->err->format_message(info, reason);
    decoder.file_.refuse_damaged(reason);
  }

  /// libjpeg only warns when it has to make up pixels. Its other warnings are harmless, and common.
  static void on_message(j_common_ptr info, int /*level*/) {
    auto& decoder = *static_cast<JpegDecoder*>(info->client_data);
    const int code = info->err->msg_code;
    if (code == JWRN_JPEG_EOF) {
      // Some cameras leave out the last marker. One scan warns again if it lacks more than that.
      decoder.has_ended_ = true;
      if (!decoder.is_one_scan_) on_error(info);
    }
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) {
      on_error(info);
    }
  }

  const EncodedImage& file_;
  jpeg_error_mgr errors_{};
  jpeg_decompress_struct info_{};
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner_{
      &info_, jpeg_destroy_decompress};
  /// Whether all pixels come in one Huffman-coded scan, from top to bottom.
  bool is_one_scan_ = false;
  bool has_ended_ = false;
};

}  // namespace lockstep::detail::images
