#pragma once

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>

#include "utf8.hpp"

// Reads and writes whole files.
namespace gpt2 {

inline std::string in_quotes(const std::filesystem::path& path) {
  return "'" + path.string() + "'";
}

inline std::string read_all(std::istream& in) {
  return {std::istreambuf_iterator<char>(in), std::istreambuf_iterator<char>()};
}

inline std::string read_file(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) {
    throw std::runtime_error(in_quotes(path) + " is a folder; name a file");
  }
  std::ifstream file(path, std::ios::binary);
  if (!file)
    throw std::runtime_error("cannot read " + in_quotes(path) + ": " + std::strerror(errno));
  return read_all(file);
}

inline void write_file(const std::filesystem::path& path, const std::string& content,
                       std::ios::openmode mode = std::ios::trunc) {
  std::ofstream file(path, std::ios::binary | mode);
  if (!(file << content << std::flush)) {
    throw std::runtime_error("cannot write " + in_quotes(path) + ": " + std::strerror(errno));
  }
}

/// Converts UTF-16 that starts with a byte-order mark. Returns whether it could.
inline bool convert_utf16(std::string& text) {
  std::string converted(2 * text.size(), '\0');
  char* in = text.data();
  char* out = converted.data();
  std::size_t in_left = text.size();
  std::size_t out_left = converted.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::ptrdiff_t>(converter) == -1) return false;
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.assign(converted.data(), out);
  return in_left == 0;
}

/// Returns a text file as UTF-8, with no byte-order mark and with "\n" at the ends of its lines.
/// The file is UTF-8, or UTF-16 with a byte-order mark, as Windows writes it.
inline std::string read_text(const std::filesystem::path& path) {
  std::string text = read_file(path);
  if (text.starts_with("\xEF\xBB\xBF")) {
    text.erase(0, 3);
  } else if ((text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) &&
             !convert_utf16(text)) {
    throw std::runtime_error(
        in_quotes(path) + " starts as UTF-16 does, but cannot be read as that; save it as UTF-8");
  }
  if (const auto at = find_invalid_utf8(text)) {
    const auto line = 1 + std::count(text.data(), text.data() + *at, '\n');
    throw std::runtime_error(in_quotes(path) + " is not UTF-8, at line " + std::to_string(line) +
                             "; convert it, as with: iconv -f WINDOWS-1252 -t UTF-8");
  }
  std::size_t kept = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  return text;
}

}  // namespace gpt2
