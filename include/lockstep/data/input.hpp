#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/data/gzip.hpp"

namespace lockstep::detail {

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Returns text from a file in quotes, for a message, without control codes or invalid UTF-8.
std::string quoted_text(std::string_view text);

/// Recognises, from its first bytes, a kind of file that people often pass by mistake. Returns what
/// the file is and what to do about it, or null.
inline const char* familiar_mistake(std::string_view head) {
  if (head.empty()) return "it is empty; download or copy it again";
  if (head.starts_with("PK\3\4"))
    return "it is a zip archive, such as .npz; use read_npz, or unzip it first";
  if (head.size() > 262 && head.substr(257).starts_with("ustar")) {
    return "it is a tar archive; unpack it with tar -xf";
  }
  if (head.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer; run git lfs pull";
  }
  if (head.starts_with("\x93NUMPY")) return "it is a NumPy file; use read_npy";
  if (head.starts_with('\x80')) return "it is a Python pickle; get the data's binary version";
  const std::size_t first = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (first != std::string_view::npos && head[first] == '<') {
    return "it is a web page, saved by a download that failed; download it again";
  }
  return nullptr;
}

/// Reads a data file's contents from front to back, and unpacks them if they are gzip. Its buffer
/// grows with the bytes that really arrive and never with the count that is asked for, so a damaged
/// header cannot cause a huge allocation.
class Input {
 public:
  /// `bytes` must outlive this object. Error messages start with `label`.
  Input(std::span<const std::byte> bytes, std::string label) : label_(std::move(label)) {
    if (is_gzip(bytes)) {
      unpacker_ = std::make_unique<Unpacker>(bytes, label_);
    } else {
      ahead_ = bytes;
    }
    head_ = as_text(peek(512));
  }

  const std::string& label() const { return label_; }

  /// Returns the next `count` bytes, or all that are left. They are valid until the next read.
  std::span<const std::byte> take_up_to(std::size_t count) {
    const std::span<const std::byte> bytes = peek(count);
    ahead_ = ahead_.subspan(bytes.size());
    return bytes;
  }

  /// Returns exactly `count` bytes, or throws an error that says they were needed for `what`.
  std::span<const std::byte> take(std::size_t count, std::string_view what) {
    const std::span<const std::byte> bytes = take_up_to(count);
    if (bytes.size() < count) {
      refuse("is truncated: ", count, " bytes are needed for ", what, ", and ", bytes.size(),
             " are left; download or copy it again");
    }
    return bytes;
  }

  /// Throws if any bytes are left. Reading to the end also makes zlib verify gzip's checksum.
  void expect_end() {
    if (!peek(1).empty()) refuse("is longer than its header says; download or copy it again");
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(label_, " ", parts...);
  }

  /// Throws because the file is not `format`. The message says what the file is instead, if that
  /// can be recognised, and otherwise gives `reason`.
  [[noreturn]] void refuse_format(const char* format, const std::string& reason) const {
    const char* mistake = familiar_mistake(head_);
    refuse("is not ", format, ": ", mistake != nullptr ? mistake : reason.c_str());
  }

 private:
  std::span<const std::byte> peek(std::size_t count) {
    if (unpacker_ != nullptr && ahead_.size() < count) unpack(count);
    return ahead_.first(std::min(count, ahead_.size()));
  }

  /// Drops the consumed bytes, and unpacks until `count` are ready or the data ends. Each step at
  /// most doubles the buffer, once it has passed `least_step`.
  void unpack(std::size_t count);

  std::string label_;
  std::string head_;
  std::unique_ptr<Unpacker> unpacker_;
  std::vector<std::byte> unpacked_;
  /// The bytes that are ready and not yet consumed: the tail of the plain file, or of `unpacked_`.
  std::span<const std::byte> ahead_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/input-inl.hpp"
#endif
