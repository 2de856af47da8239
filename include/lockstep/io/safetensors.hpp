#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/io/path.hpp"
#include "lockstep/io/tensor_source.hpp"
#include "lockstep/tensor/tensor.hpp"

#ifdef LOCKSTEP_LINKED_CORE
namespace lockstep::detail::io {

std::shared_ptr<const TensorSource> open_source(const std::string& path);
void write_arrays(const std::string& path, const NamedArrays& arrays, const State& metadata);

}  // namespace lockstep::detail::io
#else
#include "lockstep/io/tensor_file.hpp"
#endif

// Named tensors, without a module.
namespace lockstep {

/// An open safetensors file. A tensor's values are read when they are asked for.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const Path& path) : source_(detail::io::open_source(path.str())) {}

  /// Sorted by name.
  std::vector<std::string> keys() const { return source_->keys(); }
  bool contains(const std::string& name) const { return source_->contains(name); }
  Shape shape(const std::string& name) const { return source_->shape(name); }
  /// As the format names it: "F32", "BF16", "I64"...
  std::string dtype(const std::string& name) const { return source_->dtype(name); }
  const State& metadata() const { return source_->metadata(); }

  /// Converts between floating types, and between integer types where the values fit.
  template <Element T>
  Tensor<T> get(const std::string& name, Device device = detail::default_device()) const {
    return detail::typed<T>(
        detail::Var(source_->read(name, detail::dtype_of<T>, device), detail::creation_sharding()));
  }

 private:
  std::shared_ptr<const detail::io::TensorSource> source_;
};

/// Opens a safetensors file, a checkpoint, or the `.index.json` of a sharded file.
inline SafetensorsFile read_safetensors(const Path& path) { return SafetensorsFile(path); }

/// Replaces the file all at once, as `save` does.
inline void write_safetensors(const Path& path,
                              const std::vector<std::pair<std::string, AnyTensor>>& tensors,
                              const State& metadata = {}) {
  detail::io::NamedArrays arrays;
  arrays.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) arrays.emplace_back(name, detail::var(tensor).array());
  detail::io::write_arrays(path.str(), arrays, metadata);
}

}  // namespace lockstep
