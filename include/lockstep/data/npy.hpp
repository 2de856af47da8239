#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "lockstep/data/mapped_file.hpp"
#include "lockstep/data/stored_array.hpp"
#include "lockstep/io/path.hpp"

namespace lockstep::detail {

struct NpyHeader {
  Encoding type{};
  bool fortran_order = false;
  Shape shape{};
};

/// Reads the magic string, the version and the header, and leaves `input` at the first element.
NpyHeader read_npy_header(Input& input);

}  // namespace lockstep::detail

namespace lockstep::data {

/// Does what `read_npy` does, on bytes in memory. Error messages start with `label`.
template <Element T = float>
Tensor<T> parse_npy(std::span<const std::byte> bytes,
                    const std::string& label = "parse_npy: the input") {
  detail::Input input(bytes, label);
  const detail::NpyHeader header = detail::read_npy_header(input);
  return detail::typed<T>(detail::read_stored_array(input, header.shape, header.type,
                                                    header.fortran_order, detail::dtype_of<T>));
}

/// Reads a file of `numpy.save`, which may be packed with gzip, into a CPU tensor. The elements are
/// converted to `T`. If `T` is an integer type, values that it cannot hold are refused.
template <Element T = float>
Tensor<T> read_npy(const Path& path) {
  const detail::MappedFile file("read_npy", path.str());
  try {
    return parse_npy<T>(file.bytes(), file.label());
  } catch (const OutOfMemory&) {
    detail::fail<OutOfMemory>(file.label(), " has ", file.bytes().size(),
                              " bytes, and does not fit in memory as ", detail::dtype_of<T>,
                              "; use map_npy");
  }
}

}  // namespace lockstep::data

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/npy-inl.hpp"
#endif
