#pragma once

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include "lockstep/data/npy.hpp"

namespace lockstep::detail {

/// Reads the Python literal `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }`.
class NpyHeaderParser {
 public:
  NpyHeaderParser(const Input& input, std::string_view text) : input_(input), rest_(text) {}

  NpyHeader parse() {
    std::optional<Encoding> type;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    expect("{");
    parse_list("}", [&] {
      const std::string_view key = parse_string();
      expect(":");
      if (key == "descr" && !type) {
        type = parse_type();
      } else if (key == "fortran_order" && !fortran_order) {
        fortran_order = parse_bool();
      } else if (key == "shape" && !shape) {
        shape = parse_shape();
      } else {
        refuse("a key is unknown or repeated");
      }
    });
    if (!type || !fortran_order || !shape) refuse("it lacks descr, fortran_order or shape");
    return {*type, *fortran_order, *shape};
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const {
    input_.refuse("has a damaged header: ", reason, "; write it again with numpy.save");
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_spaces();
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(concat("'", token, "' is missing"));
  }

  /// Parses items separated by commas, up to and including `closer`. A trailing comma is allowed.
  template <class ParseItem>
  void parse_list(std::string_view closer, const ParseItem& parse_item) {
    while (!accept(closer)) {
      parse_item();
      if (!accept(",")) return expect(closer);
    }
  }

  std::string_view parse_string() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const std::size_t length = rest_.find(quote);
    if (length == std::string_view::npos) refuse("a string does not end");
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  bool parse_bool() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  Shape parse_shape() {
    Shape shape;
    expect("(");
    parse_list(")", [&] {
      std::int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc()) refuse("a size is not a 64-bit number");
      if (shape.dims() == max_dims) {
        input_.refuse("has more than a tensor's ", max_dims, " dimensions");
      }
      shape.push_back(size);
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
      // Python 2 wrote an L after a long integer.
      accept("L");
    });
    return shape;
  }

  Encoding parse_type() {
    constexpr std::string_view known[] = {"b1", "u1", "u2", "u4", "u8", "i1",
                                          "i2", "i4", "i8", "f2", "f4", "f8"};
    if (accept("[")) input_.refuse("holds records; save each field as an array of its own");
    std::string_view name = parse_string();
    std::endian order = std::endian::native;
    if (name.starts_with('<')) order = std::endian::little;
    if (name.starts_with('>')) order = std::endian::big;
    if (name.find_first_of("<>|=") == 0) name.remove_prefix(1);
    if (std::ranges::count(known, name) == 0) {
      input_.refuse("holds NumPy's type ", quoted_text(name.substr(0, 16)),
                    ", which is not a bool, an ",
                    "integer or a real number; convert it with astype before numpy.save");
    }
    return {static_cast<Encoding::Kind>(name[0]), static_cast<std::size_t>(name[1] - '0'), order};
  }

  const Input& input_;
  std::string_view rest_;
};

LOCKSTEP_INLINE NpyHeader read_npy_header(Input& input) {
  constexpr std::uint64_t longest = 65535;
  if (as_text(input.take_up_to(6)) != "\x93NUMPY") {
    input.refuse_format("a .npy file", "it does not start with NumPy's magic string");
  }
  const auto version = std::to_integer<int>(input.take(2, "the version")[0]);
  if (version < 1 || version > 3) {
    input.refuse("has format version ", version, "; 1 to 3 are known");
  }
  const std::uint64_t length =
      load_bits(input.take(version == 1 ? 2 : 4, "the header"), std::endian::little);
  if (length > longest) input.refuse("has a header of ", length, " bytes; the limit is ", longest);
  return NpyHeaderParser(input, as_text(input.take(length, "the header"))).parse();
}

}  // namespace lockstep::detail
