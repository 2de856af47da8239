#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

namespace lockstep::detail::io {

/// Computes XXH64, with seed 0, of bytes that arrive in pieces. This hash runs at about the speed
/// of memory and needs no special instructions.
class Checksum {
 public:
  static constexpr std::size_t digits = 16;

  void add(const void* data, std::size_t size) {
    const auto* bytes = static_cast<const unsigned char*>(data);
    while (size > 0) {
      const std::size_t held = total_ % stripe;
      std::size_t taken = size - size % stripe;
      if (held == 0 && taken > 0) {
        absorb(bytes, taken);
      } else {
        taken = size < stripe - held ? size : stripe - held;
        std::memcpy(tail_ + held, bytes, taken);
        if (held + taken == stripe) absorb(tail_, stripe);
      }
      bytes += taken;
      size -= taken;
      total_ += taken;
    }
  }

  /// Returns the hash of the bytes added so far, in hexadecimal.
  std::string str() const {
    std::string text(digits, '0');
    const Word hash = value();
    for (std::size_t i = 0; i < digits; ++i) {
      text[digits - 1 - i] = "0123456789abcdef"[(hash >> (4 * i)) % 16];
    }
    return text;
  }

 private:
  using Word = std::uint64_t;
  static constexpr std::size_t stripe = 32;
  static constexpr Word p1 = 0x9e3779b185ebca87, p2 = 0xc2b2ae3d27d4eb4f, p3 = 0x165667b19e3779f9,
                        p4 = 0x85ebca77c2b2ae63, p5 = 0x27d4eb2f165667c5;

  // Inlining is forced so that a debug build still checks a gigabyte in about a second.
  __attribute__((always_inline)) static Word rotate(Word x, unsigned by) {
    return x << by | x >> (64 - by);
  }
  __attribute__((always_inline)) static Word mix(Word lane, Word input) {
    return rotate(lane + input * p2, 31) * p1;
  }
  Word tail_word(std::size_t at, std::size_t bytes) const {
    Word word = 0;
    std::memcpy(&word, tail_ + at, bytes);
    return word;
  }

  /// Mixes whole 32-byte stripes into the four lanes. `size` is a multiple of `stripe`.
  void absorb(const unsigned char* bytes, std::size_t size) {
    // Local copies stay in registers. The members would not, because `bytes` might alias them.
    auto [a, b, c, d] = lanes_;
    for (std::size_t at = 0; at < size; at += stripe) {
      Word words[4];
      std::memcpy(words, bytes + at, stripe);
      a = mix(a, words[0]);
      b = mix(b, words[1]);
      c = mix(c, words[2]);
      d = mix(d, words[3]);
    }
    lanes_[0] = a;
    lanes_[1] = b;
    lanes_[2] = c;
    lanes_[3] = d;
  }

  Word value() const {
    Word hash = p5;
    if (total_ >= stripe) {
      hash = rotate(lanes_[0], 1) + rotate(lanes_[1], 7) + rotate(lanes_[2], 12) +
             rotate(lanes_[3], 18);
      for (const Word lane : lanes_) hash = (hash ^ mix(0, lane)) * p1 + p4;
    }
    hash += total_;
    const std::size_t held = total_ % stripe;
    std::size_t at = 0;
    for (; at + 8 <= held; at += 8) hash = rotate(hash ^ mix(0, tail_word(at, 8)), 27) * p1 + p4;
    for (; at + 4 <= held; at += 4) hash = rotate(hash ^ tail_word(at, 4) * p1, 23) * p2 + p3;
    for (; at < held; ++at) hash = rotate(hash ^ tail_[at] * p5, 11) * p1;
    hash = (hash ^ hash >> 33U) * p2;
    hash = (hash ^ hash >> 29U) * p3;
    return hash ^ hash >> 32U;
  }

  Word lanes_[4] = {p1 + p2, p2, 0, 0 - p1};
  /// The last `total_ % stripe` bytes, which do not fill a stripe yet.
  unsigned char tail_[stripe] = {};
  Word total_ = 0;
};

}  // namespace lockstep::detail::io
