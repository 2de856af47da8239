#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lockstep/io/path.hpp"
#include "lockstep/tensor/tensor.hpp"

namespace lockstep::data {

/// An open file of `numpy.savez` or `numpy.savez_compressed`. An array is read when it is asked
/// for, so those that no tensor can hold, such as strings, do not keep the others from being read.
/// Copies share the file, and any thread may read.
class NpzFile {
 public:
  /// Does what `read_npz` does.
  explicit NpzFile(const Path& path);
  /// Does what `parse_npz` does.
  NpzFile(std::span<const std::byte> bytes, const std::string& label);

  /// Returns the arrays' names, sorted and without `.npy`. Other files in the archive are left out.
  std::vector<std::string> keys() const;
  /// Returns whether there is an array of this name.
  bool contains(const std::string& name) const;
  /// Returns an array's shape, for which only its header is read.
  Shape shape(const std::string& name) const;

  /// Reads an array into a CPU tensor. The elements are converted to `T` by the rules of
  /// `read_npy`. The archive's checksum is verified.
  template <Element T = float>
  Tensor<T> get(const std::string& name) const {
    return detail::typed<T>(detail::Var(read(name, detail::dtype_of<T>)));
  }

 private:
  detail::Array read(const std::string& name, DType dtype) const;

  struct Archive;
  std::shared_ptr<const Archive> archive_;
};

/// Opens a `.npz` file. Arrays that are packed need zlib.
///
///     auto labels = read_npz("mnist.npz").get<std::int64_t>("y_train");
NpzFile read_npz(const Path& path);

/// Does what `read_npz` does, on bytes in memory, which must outlive the result. Error messages
/// start with `label`.
NpzFile parse_npz(std::span<const std::byte> bytes,
                  const std::string& label = "parse_npz: the input");

}  // namespace lockstep::data

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/npz-inl.hpp"
#endif
