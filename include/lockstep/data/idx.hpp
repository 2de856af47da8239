#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "lockstep/data/mapped_file.hpp"
#include "lockstep/data/stored_array.hpp"
#include "lockstep/io/path.hpp"

// Reads IDX, the format of MNIST. A file holds two zero bytes, the type, the number of dimensions,
// their sizes and then the elements, all big-endian.
namespace lockstep::detail {

inline std::optional<Encoding> idx_type(std::uint64_t code) {
  constexpr std::endian big = std::endian::big;
  switch (code) {
    case 0x08: return Encoding{Encoding::natural, 1, big};
    case 0x09: return Encoding{Encoding::integer, 1, big};
    case 0x0B: return Encoding{Encoding::integer, 2, big};
    case 0x0C: return Encoding{Encoding::integer, 4, big};
    case 0x0D: return Encoding{Encoding::real, 4, big};
    case 0x0E: return Encoding{Encoding::real, 8, big};
    default: return std::nullopt;
  }
}

}  // namespace lockstep::detail

namespace lockstep::data {

/// Does what `read_idx` does, on bytes in memory. Error messages start with `label`.
template <Element T = std::uint8_t>
Tensor<T> parse_idx(std::span<const std::byte> bytes,
                    const std::string& label = "parse_idx: the input") {
  detail::Input input(bytes, label);
  const std::span<const std::byte> start = input.take_up_to(4);
  const std::uint64_t magic = start.size() == 4 ? detail::load_bits(start, std::endian::big) : 0;
  const std::optional<detail::Encoding> type = detail::idx_type(magic >> 8U);
  const std::uint64_t dims = magic & 0xffU;
  if (!type) input.refuse_format("an IDX file", "it does not start with IDX's magic number");
  if (dims > max_dims) input.refuse("has ", dims, " dimensions; a tensor has at most ", max_dims);
  Shape shape;
  for (std::uint64_t d = 0; d < dims; ++d) {
    const std::uint64_t size = detail::load_bits(input.take(4, "the header"), std::endian::big);
    shape.push_back(static_cast<std::int64_t>(size));
  }
  return detail::typed<T>(
      detail::read_stored_array(input, shape, *type, false, detail::dtype_of<T>));
}

/// Reads an IDX file, which may be packed with gzip, into a CPU tensor. The elements are converted
/// to `T`. If `T` is an integer type, values that it cannot hold are refused.
template <Element T = std::uint8_t>
Tensor<T> read_idx(const Path& path) {
  const detail::MappedFile file("read_idx", path.str());
  return parse_idx<T>(file.bytes(), file.label());
}

}  // namespace lockstep::data
