#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/core/shape.hpp"
#include "lockstep/io/damage.hpp"
#include "lockstep/io/file.hpp"
#include "lockstep/io/json.hpp"
#include "lockstep/io/state.hpp"
#include "lockstep/io/stored_type.hpp"

// Parses and writes the JSON header of a safetensors file. The header gives each tensor's type,
// shape and byte range, and holds text metadata. A file may come from anywhere, so the parser
// checks every size and offset before anything uses them.
namespace lockstep::detail::io {

/// The limit that the safetensors format sets.
inline constexpr std::int64_t max_header_bytes = 100'000'000;
inline constexpr const char* metadata_key = "__metadata__";

/// A tensor's type and shape, and where its values are in a file.
struct StoredTensor {
  const StoredType* type = nullptr;
  Shape shape{};
  /// The offset of the first byte. The JSON counts it from the start of the data, and `open_single`
  /// changes it to count from the start of the file.
  std::int64_t begin = 0;
  std::int64_t bytes = 0;
  std::string checksum{};  ///< Empty if the file has none.
  std::shared_ptr<const InputFile> file{};
};

using StoredTensors = std::map<std::string, StoredTensor>;

struct Header {
  StoredTensors tensors{};
  State metadata{};
};

/// Reads an array of non-negative integers: the shape or the offsets of the tensor `name`.
inline Shape parse_counts(JsonReader& json, const std::string& name) {
  Shape counts;
  for (json.begin_array(); json.next_element();) {
    if (counts.dims() == max_dims) {
      fail<CheckpointError>("'", name, "' has more than ", max_dims, " dimensions, which is the ",
                            "limit; reshape it before saving");
    }
    counts.push_back(json.count());
  }
  return counts;
}

/// Checks that a tensor's byte range is as long as its type and shape require. The product skips
/// sizes of 0, so that an empty tensor cannot hide other sizes that overflow.
inline void check_size(const std::string& name, const StoredTensor& tensor) {
  std::int64_t bits = tensor.type->bits;
  for (const std::int64_t size : tensor.shape) {
    if (__builtin_mul_overflow(bits, size > 0 ? size : 1, &bits) || bits > std::int64_t{1} << 61) {
      fail_damaged(concat("the size of '", name, "', of shape ", tensor.shape, ", overflows"));
    }
  }
  if (tensor.shape.numel() == 0) bits = 0;
  if (bits % 8 != 0 || bits / 8 != tensor.bytes) {
    fail_damaged(concat("'", name, "' is ", tensor.type->name, " of shape ", tensor.shape,
                        ", but its offsets span ", tensor.bytes, " bytes"));
  }
}

inline StoredTensor parse_tensor(JsonReader& json, const std::string& name) {
  StoredTensor tensor;
  bool has_type = false, has_shape = false, has_offsets = false;
  std::string key;
  const auto is_field = [&](const char* field, bool& is_seen) {
    if (key != field) return false;
    if (is_seen) fail_damaged(concat("'", name, "' has a duplicate key '", key, "'"));
    return is_seen = true;
  };
  for (json.begin_object(); json.next_key(key);) {
    if (is_field("dtype", has_type)) {
      const std::string type = json.string();
      tensor.type = stored_type(type);
      if (tensor.type == nullptr) {
        fail<CheckpointError>("'", name, "' has the unknown dtype '", type, "'; save it as F32");
      }
    } else if (is_field("shape", has_shape)) {
      tensor.shape = parse_counts(json, name);
    } else if (is_field("data_offsets", has_offsets)) {
      const Shape offsets = parse_counts(json, name);
      if (offsets.dims() != 2) fail_damaged(concat("'", name, "' has the offsets ", offsets));
      tensor.begin = offsets[0];
      tensor.bytes = offsets[1] - offsets[0];
    } else {
      json.skip();
    }
  }
  if (!has_type || !has_shape || !has_offsets) {
    fail_damaged(concat("'", name, "' lacks one of dtype, shape and data_offsets"));
  }
  check_size(name, tensor);
  return tensor;
}

/// Reads the metadata, which may be `null`. A value that is not a string is kept as its JSON text.
inline State parse_metadata(JsonReader& json) {
  State metadata;
  if (json.peek() == 'n') {
    json.skip();
    return metadata;
  }
  std::string key;
  for (json.begin_object(); json.next_key(key);) {
    if (metadata.contains(key)) {
      fail_damaged(concat("its metadata has a duplicate key '", key, "'"));
    }
    metadata.set(key, json.peek() == '"' ? json.string() : std::string(json.skip()));
  }
  return metadata;
}

/// Checks that every byte of the data belongs to exactly one tensor, as the format requires.
inline void check_offsets(const StoredTensors& tensors, std::int64_t data_bytes) {
  std::map<std::int64_t, const StoredTensors::value_type*> by_offset;
  const auto fail_overlap = [](const std::string& a, const std::string& b) {
    fail_damaged(concat("the offsets of '", a, "' and '", b, "' overlap"));
  };
  for (const auto& entry : tensors) {
    const auto& [name, tensor] = entry;
    if (tensor.begin + tensor.bytes > data_bytes) {
      fail_damaged(concat("it is truncated, or an offset is out of range: '", name,
                          "' ends at byte ", tensor.begin + tensor.bytes, " of ", data_bytes));
    }
    if (tensor.bytes == 0) continue;
    auto& holder = by_offset[tensor.begin];
    if (holder != nullptr) fail_overlap(holder->first, name);
    holder = &entry;
  }
  std::int64_t end = 0;
  const std::string* previous = nullptr;
  for (const auto& [begin, entry] : by_offset) {
    if (begin < end) fail_overlap(*previous, entry->first);
    if (begin > end) break;
    end += entry->second.bytes;
    previous = &entry->first;
  }
  if (end != data_bytes) fail_damaged(concat("no tensor has byte ", end, " of its data"));
}

/// Parses and checks a header. `data_bytes` is the size of the data that follows it in the file.
inline Header parse_header(std::string_view text, std::int64_t data_bytes) {
  Header header;
  JsonReader json(text);
  bool has_metadata = false;
  std::string name;
  for (json.begin_object(); json.next_key(name);) {
    const bool is_metadata = name == metadata_key;
    if (is_metadata ? std::exchange(has_metadata, true) : header.tensors.contains(name)) {
      fail_damaged(concat("it has a duplicate key '", name, "'"));
    }
    if (is_metadata) {
      header.metadata = parse_metadata(json);
    } else {
      header.tensors[name] = parse_tensor(json, name);
    }
  }
  json.finish();
  check_offsets(header.tensors, data_bytes);
  return header;
}

/// Returns the header as JSON, padded with spaces to a multiple of 8 bytes so that the data after
/// it is aligned.
inline std::string header_text(const Header& header) {
  std::string text = "{" + json_string(metadata_key) + ":{";
  for (const auto& [key, value] : header.metadata) {
    text += (text.back() == '{' ? "" : ",") + json_string(key) + ':' + json_string(value);
  }
  text += '}';
  for (const auto& [name, tensor] : header.tensors) {
    text += ',' + json_string(name) + R"(:{"dtype":)" + json_string(tensor.type->name) +
            R"(,"shape":[)";
    for (const std::int64_t size : tensor.shape) {
      text += (text.back() == '[' ? "" : ",") + std::to_string(size);
    }
    text += R"(],"data_offsets":[)" + std::to_string(tensor.begin) + ',' +
            std::to_string(tensor.begin + tensor.bytes) + "]}";
  }
  text += '}';
  text.resize((text.size() + 7) / 8 * 8, ' ');
  return text;
}

}  // namespace lockstep::detail::io
