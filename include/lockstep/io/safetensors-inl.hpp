#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/io/load_plan.hpp"
#include "lockstep/io/safetensors.hpp"
#include "lockstep/io/writer.hpp"

namespace lockstep {
namespace detail::io {

/// The path and the parsed header of an open file. The header's tensors keep the file open.
struct TensorFile {
  static constexpr const char* operation = "read_safetensors";

  explicit TensorFile(std::string name)
      : path(std::move(name)),
        header(naming_file(operation, path, [&] { return open_tensors(path); })) {}

  const StoredEntry& at(const std::string& name) const {
    const auto found = header.tensors.find(name);
    if (found == header.tensors.end()) {
      fail<CheckpointError>(operation, ": '", path, "' has no tensor '", name,
                            "'; keys() lists the ", header.tensors.size(), " that it has");
    }
    return *found;
  }

  std::string path;
  Header header;
};

}  // namespace detail::io

LOCKSTEP_INLINE SafetensorsFile::SafetensorsFile(const Path& path)
    : file_(std::make_shared<detail::io::TensorFile>(path.str())) {}

LOCKSTEP_INLINE std::vector<std::string> SafetensorsFile::keys() const {
  std::vector<std::string> names;
  names.reserve(file_->header.tensors.size());
  for (const auto& entry : file_->header.tensors) names.push_back(entry.first);
  return names;
}

LOCKSTEP_INLINE bool SafetensorsFile::contains(const std::string& name) const {
  return file_->header.tensors.contains(name);
}

LOCKSTEP_INLINE Shape SafetensorsFile::shape(const std::string& name) const {
  return file_->at(name).second.shape;
}

LOCKSTEP_INLINE std::string SafetensorsFile::dtype(const std::string& name) const {
  return std::string(file_->at(name).second.type->name);
}

LOCKSTEP_INLINE const State& SafetensorsFile::metadata() const { return file_->header.metadata; }

LOCKSTEP_INLINE detail::Array SafetensorsFile::read(const std::string& name, DType type,
                                                    Device device) const {
  detail::Array values = detail::empty_array(shape(name), type, device);
  detail::io::naming_file(detail::io::TensorFile::operation, file_->path, [&] {
    detail::io::LoadPlan plan;
    plan.add(file_->at(name), values);
    plan.check();
    plan.run();
  });
  return values;
}

LOCKSTEP_INLINE void write_safetensors(
    const Path& path, const std::vector<std::pair<std::string, AnyTensor>>& tensors,
    const State& metadata) {
  detail::refuse_inside_replica("write_safetensors", "return the tensors, and write them outside");
  detail::io::naming_file("write_safetensors", path.str(), [&] {
    detail::io::TensorWriter writer;
    for (const auto& [name, tensor] : tensors) writer.add(name, detail::var(tensor).array());
    for (const auto& [key, value] : metadata) {
      // The metadata may come from a checkpoint, whose checksums would not hold for these tensors.
      if (!key.starts_with("lockstep.")) writer.metadata().set(key, value);
    }
    writer.write(path.str(), false);
  });
}

}  // namespace lockstep
