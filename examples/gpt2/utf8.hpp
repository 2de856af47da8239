#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace gpt2 {

/// The first character of some bytes: how many bytes it takes, and how many of those are there and
/// are allowed in their places.
struct Character {
  std::size_t size;
  std::size_t valid;
};

inline Character first_character(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes.front());
  if (lead < 0x80) return {1, 1};
  if (lead < 0xC2 || lead > 0xF4) return {1, 0};
  Character character{lead < 0xE0 ? 2U : lead < 0xF0 ? 3U : 4U, 1};
  // The second byte's range rules out overlong forms, surrogates and what lies past U+10FFFF.
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (const char next : bytes.substr(1, character.size - 1)) {
    const auto byte = static_cast<unsigned char>(next);
    if (byte < low || byte > high) break;
    ++character.valid;
    low = 0x80;
    high = 0xBF;
  }
  return character;
}

/// Returns the offset of the first character that is not UTF-8, if there is one.
inline std::optional<std::size_t> find_invalid_utf8(std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size();) {
    const auto [size, valid] = first_character(bytes.substr(at));
    if (valid != size) return at;
    at += size;
  }
  return std::nullopt;
}

/// Turns a stream of bytes into whole characters, since a token may end in the middle of one. What
/// is not UTF-8 becomes U+FFFD, as it does in Hugging Face's decoder.
class Utf8Decoder {
 public:
  /// Returns the characters that `bytes` completes.
  std::string add(std::string_view bytes) {
    pending_ += bytes;
    std::string text;
    while (!pending_.empty()) {
      const auto [size, valid] = first_character(pending_);
      if (valid < size && valid == pending_.size()) break;
      text += valid == size ? pending_.substr(0, size) : replacement;
      pending_.erase(0, valid > 0 ? valid : 1);
    }
    return text;
  }

  /// Returns what stands for an unfinished character at the end of the stream.
  std::string finish() const { return pending_.empty() ? "" : replacement; }

 private:
  static constexpr const char* replacement = "\xEF\xBF\xBD";
  std::string pending_;
};

}  // namespace gpt2
