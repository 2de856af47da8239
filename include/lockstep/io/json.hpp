#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>

#include "lockstep/core/error.hpp"
#include "lockstep/io/utf8.hpp"

namespace lockstep::detail::io {

/// Reads RFC 8259 JSON value by value. It builds no tree, so skipping a value takes no memory.
class JsonReader {
 public:
  static constexpr int max_depth = 128;

  explicit JsonReader(std::string_view text) : text_(text) {}

  /// Skips white space and returns the next character without consuming it, or 0 at the end.
  char peek() {
    while (accept(' ') || accept('\n') || accept('\r') || accept('\t')) continue;
    return at_ < text_.size() ? text_[at_] : '\0';
  }

  /// An object is read with `for (json.begin_object(); json.next_key(key);) read_the_value();`, and
  /// an array likewise. The loop's body must consume exactly one value.
  void begin_object() { open('{', "an object"); }
  bool next_key(std::string& key) {
    if (!next('}', "',' or '}'")) return false;
    key = string();
    expect(':', "':'");
    return true;
  }
  void begin_array() { open('[', "an array"); }
  bool next_element() { return next(']', "',' or ']'"); }

  std::string string() {
    expect('"', "a string");
    std::string value;
    while (!accept('"')) {
      if (accept('\\')) {
        append_utf8(value, escape());
        continue;
      }
      const std::size_t length = utf8_length(text_.substr(at_));
      if (length == 0 || static_cast<unsigned char>(text_[at_]) < 0x20) {
        refuse("UTF-8 text and a closing quote");
      }
      value.append(text_.data() + at_, length);
      at_ += length;
    }
    return value;
  }

  /// Reads an integer from 0 to 2^63 - 1.
  std::int64_t count() {
    const std::string_view digits = number();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc{} || end != digits.data() + digits.size() || value < 0) {
      at_ -= digits.size();
      refuse("a whole number from 0 to 2^63 - 1");
    }
    return value;
  }

  /// Skips a value of any type, and returns its text.
  std::string_view skip() {
    const char first = peek();
    const std::size_t start = at_;
    if (first == '{') {
      std::string key;
      for (begin_object(); next_key(key);) skip();
    } else if (first == '[') {
      for (begin_array(); next_element();) skip();
    } else if (first == '"') {
      string();
    } else if (!accept("true") && !accept("false") && !accept("null")) {
      number();
    }
    return text_.substr(start, at_ - start);
  }

  /// Throws unless only white space is left.
  void finish() {
    peek();
    if (at_ < text_.size()) refuse("the end of the text");
  }

 private:
  bool accept(char wanted) {
    if (at_ == text_.size() || text_[at_] != wanted) return false;
    ++at_;
    return true;
  }
  bool accept(std::string_view word) {
    if (!text_.substr(at_).starts_with(word)) return false;
    at_ += word.size();
    return true;
  }
  void expect(char wanted, const char* description) {
    peek();
    if (!accept(wanted)) refuse(description);
  }

  void open(char bracket, const char* description) {
    expect(bracket, description);
    if (++depth_ > max_depth) {
      fail<CheckpointError>("its JSON is nested more than ", max_depth, " deep, which is the ",
                            "limit; write the file again without that value");
    }
    is_first_ = true;
  }
  /// Consumes the comma before another item and returns true, or consumes the closing bracket and
  /// returns false.
  bool next(char bracket, const char* description) {
    peek();
    const bool has_more = !accept(bracket);
    if (!has_more) --depth_;
    if (has_more && !is_first_) expect(',', description);
    is_first_ = false;
    return has_more;
  }

  std::string_view number() {
    peek();
    const std::size_t start = at_;
    accept('-');
    if (!accept('0')) pass_digits();
    if (accept('.')) pass_digits();
    if (accept('e') || accept('E')) {
      if (!accept('+')) accept('-');
      pass_digits();
    }
    return text_.substr(start, at_ - start);
  }
  void pass_digits() {
    const std::size_t start = at_;
    while (at_ < text_.size() && text_[at_] >= '0' && text_[at_] <= '9') ++at_;
    if (at_ == start) refuse("a number");
  }

  /// Decodes what follows a backslash, and joins a UTF-16 surrogate pair into one character.
  char32_t escape() {
    constexpr std::string_view letters = "\"\\/bfnrt";
    constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
    for (std::size_t i = 0; i < letters.size(); ++i) {
      if (accept(letters[i])) return static_cast<char32_t>(meanings[i]);
    }
    if (!accept('u')) refuse("an escape");
    const char32_t high = code_unit();
    if (high < 0xd800 || high > 0xdfff) return high;
    const std::size_t after = at_;
    const char32_t low = high < 0xdc00 && accept("\\u") ? code_unit() : 0;
    if (low >= 0xdc00 && low <= 0xdfff) return 0x10000 + ((high - 0xd800) << 10U) + (low - 0xdc00);
    at_ = after;
    // A lone surrogate is valid JSON but is no character, so U+FFFD replaces it.
    return 0xfffd;
  }
  char32_t code_unit() {
    const std::string_view digits = text_.substr(at_, 4);
    std::uint32_t unit = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), unit, 16).ptr;
    if (end - digits.data() != 4) refuse("four hexadecimal digits");
    at_ += 4;
    return unit;
  }

  [[noreturn]] void refuse(const char* expected) const {
    fail<CheckpointError>("its JSON is damaged: expected ", expected, " at byte ", at_, " of ",
                          text_.size(), "; copy or download the file again");
  }

  std::string_view text_;
  std::size_t at_ = 0;
  int depth_ = 0;
  /// Whether the innermost object or array has had no item yet, so that no comma is due.
  bool is_first_ = false;
};

/// Returns `text` as a quoted JSON string. Throws if it is not UTF-8.
inline std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (std::size_t at = 0, length = 0; at < text.size(); at += length) {
    length = utf8_length(text.substr(at));
    const auto first = static_cast<unsigned char>(text[at]);
    if (length == 0) {
      fail<CheckpointError>("the text that starts ", json, "\" is not UTF-8 at byte ", at,
                            "; convert it to UTF-8");
    }
    if (first < 0x20) {
      json.append(first < 0x10 ? "\\u000" : "\\u001") += "0123456789abcdef"[first % 16];
    } else {
      if (first == '"' || first == '\\') json += '\\';
      json.append(text.data() + at, length);
    }
  }
  return json += '"';
}

/// Returns `text` as a JSON string, with U+FFFD for each byte that is not UTF-8, so that a bad name
/// does not cost the whole trace.
inline std::string json_label(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const std::size_t length = utf8_length(text);
    valid += length > 0 ? text.substr(0, length) : "\xEF\xBF\xBD";
    text.remove_prefix(length > 0 ? length : 1);
  }
  return json_string(valid);
}

}  // namespace lockstep::detail::io
