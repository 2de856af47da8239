#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "lockstep/io/checksum.hpp"
#include "lockstep/io/header.hpp"

// The metadata that makes a safetensors file a checkpoint: a format version and checksums.
namespace lockstep::detail::io {

inline constexpr std::int64_t checkpoint_version = 1;
inline constexpr const char* version_key = "lockstep.version";
inline constexpr const char* tensor_checksums_key = "lockstep.checksums";
inline constexpr const char* header_checksum_key = "lockstep.header_checksum";
/// This prefix and a part's label form the metadata key whose value is the part's kind.
inline constexpr const char* part_key = "lockstep.part.";

inline bool is_checkpoint(const Header& header) { return header.metadata.contains(version_key); }

/// Hashes the metadata and each tensor's name, type and shape. It leaves out the offsets and the
/// JSON's spelling, so that a checkpoint stays valid when another tool lays the file out anew.
inline std::string header_checksum(const Header& header) {
  Checksum sum;
  const auto add_number = [&](std::int64_t number) { sum.add(&number, sizeof number); };
  const auto add_text = [&](std::string_view text) {
    add_number(static_cast<std::int64_t>(text.size()));
    sum.add(text.data(), text.size());
  };
  for (const auto& [key, value] : header.metadata) {
    if (key == header_checksum_key) continue;
    add_text(key);
    add_text(value);
  }
  for (const auto& [name, tensor] : header.tensors) {
    add_text(name);
    add_text(tensor.type->name);
    add_number(tensor.shape.dims());
    for (const std::int64_t size : tensor.shape) add_number(size);
  }
  return sum.str();
}

/// Puts the format version, the tensors' checksums (joined in the order of their names) and the
/// header's checksum into the metadata.
inline void seal(Header& header) {
  std::string sums;
  for (const auto& entry : header.tensors) sums += entry.second.checksum;
  header.metadata.set(version_key, checkpoint_version).set(tensor_checksums_key, std::move(sums));
  header.metadata.set(header_checksum_key, header_checksum(header));
}

/// Verifies a checkpoint's version and header, and gives each tensor its checksum. The values are
/// verified later, by `TensorReader::check`.
inline void unseal(Header& header) {
  const State& metadata = header.metadata;
  if (metadata.at(version_key) != std::to_string(checkpoint_version)) {
    fail<CheckpointError>("it is a checkpoint of format version ", metadata.at(version_key),
                          ", and lockstep " LOCKSTEP_VERSION " reads format version ",
                          checkpoint_version, "; load it with a newer lockstep");
  }
  if (!metadata.contains(header_checksum_key) || !metadata.contains(tensor_checksums_key) ||
      metadata.at(header_checksum_key) != header_checksum(header) ||
      metadata.at(tensor_checksums_key).size() != header.tensors.size() * Checksum::digits) {
    fail_damaged("its header fails its checksum");
  }
  const char* sum = metadata.at(tensor_checksums_key).data();
  for (auto& entry : header.tensors) {
    entry.second.checksum.assign(sum, Checksum::digits);
    sum += Checksum::digits;
  }
}

}  // namespace lockstep::detail::io
