#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/io/crc.hpp"

// This folder writes TensorBoard's event files. A file is a list of TFRecords, each of which holds
// an `Event` in the wire format of protocol buffers. The numbers of the fields come from
// TensorBoard's event.proto and summary.proto.
namespace lockstep::detail::tensorboard {

/// The formats are little-endian, as all hosts of CUDA are.
template <class T>
std::string little_endian(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Frames `data` as a TFRecord: its length and itself, each followed by a masked CRC-32C.
inline std::string framed(const std::string& data) {
  const auto checked = [](const std::string& bytes) {
    const std::uint32_t sum = io::crc<0x82f63b78>(bytes);
    return bytes + little_endian<std::uint32_t>((sum >> 15U | sum << 17U) + 0xa282ead8);
  };
  return checked(little_endian<std::uint64_t>(data.size())) + checked(data);
}

inline std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value % 0x80 + 0x80);
  return bytes + static_cast<char>(value);
}

// A message is its fields, one after another. Each starts with its number and its wire type.

inline std::string integer_field(unsigned number, std::int64_t value) {
  return varint(8 * number) + varint(static_cast<std::uint64_t>(value));
}

inline std::string double_field(unsigned number, double value) {
  return varint(8 * number + 1) + little_endian(value);
}

inline std::string float_field(unsigned number, float value) {
  return varint(8 * number + 5) + little_endian(value);
}

/// This also serves for text, and for a message within another.
inline std::string bytes_field(unsigned number, const std::string& bytes) {
  return varint(8 * number + 2) + varint(bytes.size()) + bytes;
}

inline std::string doubles_field(unsigned number, const std::vector<double>& values) {
  std::string packed;
  for (const double value : values) packed += little_endian(value);
  return bytes_field(number, packed);
}

}  // namespace lockstep::detail::tensorboard
