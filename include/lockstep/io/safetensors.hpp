#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/io/path.hpp"
#include "lockstep/io/state.hpp"
#include "lockstep/tensor/tensor.hpp"

// Reads and writes named tensors that belong to no module.
namespace lockstep {
namespace detail::io {

/// Defined in safetensors-inl.hpp, so that users' files need not read the parser.
struct TensorFile;

}  // namespace detail::io

/// An open safetensors file. A tensor's values are read when they are asked for.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const Path& path);

  /// Returns the tensors' names, sorted.
  std::vector<std::string> keys() const;
  /// Tells whether the file has a tensor of this name.
  bool contains(const std::string& name) const;
  /// Returns a tensor's shape, without reading its values.
  Shape shape(const std::string& name) const;
  /// Returns the format's name for a tensor's element type, such as "F32", "BF16" or "I64".
  std::string dtype(const std::string& name) const;
  /// Returns the file's metadata, which is text by name.
  const State& metadata() const;

  /// Reads a tensor onto `device`. It converts between floating types, and between integer types if
  /// every value fits.
  template <Element T>
  Tensor<T> get(const std::string& name, Device device = detail::default_device()) const {
    return detail::typed<T>(
        detail::Var(read(name, detail::dtype_of<T>, device), detail::local_sharding("a file")));
  }

 private:
  detail::Array read(const std::string& name, DType type, Device device) const;

  std::shared_ptr<const detail::io::TensorFile> file_;
};

/// Opens a safetensors file, a checkpoint, or the `.index.json` of a sharded file.
inline SafetensorsFile read_safetensors(const Path& path) { return SafetensorsFile(path); }

/// Writes tensors and metadata, and replaces the file atomically, as `save` does.
void write_safetensors(const Path& path,
                       const std::vector<std::pair<std::string, AnyTensor>>& tensors,
                       const State& metadata = {});

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/io/safetensors-inl.hpp"
#endif
