#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/io/replace_file.hpp"
#include "lockstep/io/seal.hpp"
#include "lockstep/io/staging.hpp"
#include "lockstep/replica/writes.hpp"

namespace lockstep::detail::io {

/// Collects arrays and metadata, and then writes them as one safetensors file.
class TensorWriter {
 public:
  TensorWriter() { metadata().set("format", "pt"); }  // Hugging Face's loaders ask for it.

  State& metadata() { return header_.metadata; }

  void add(const std::string& name, const Array& values) {
    before_read(values);
    refuse_void_write(*values.storage);
    add(name, values.dtype, values.shape, [values] { return values; });
  }

  /// Adds an array that exists only while it is written. `fetch` is called once.
  void add(const std::string& name, DType dtype, const Shape& shape, std::function<Array()> fetch) {
    if (name == metadata_key || header_.tensors.contains(name)) {
      fail<CheckpointError>("the key '", name, "' is taken; give the tensor another name");
    }
    StoredTensor& stored = header_.tensors[name];
    stored.type = &stored_type(dtype);
    stored.shape = shape;
    stored.bytes = shape.numel() * static_cast<std::int64_t>(size_of(dtype));
    sources_.push_back({&stored, std::move(fetch)});
  }

  /// A sealed file is a checkpoint, with a version and checksums.
  void write(const std::string& path, bool is_sealed) {
    const std::vector<const Source*> order = lay_out();
    if (is_sealed) {
      // Blanks of the same length, so that the data's place is known before its checksums are.
      for (const Source& source : sources_) source.stored->checksum.assign(Checksum::digits, '0');
      seal(header_);
    }
    std::string text = header_text(header_);
    const auto length = static_cast<std::int64_t>(text.size());
    if (length > max_header_bytes) {
      fail<CheckpointError>("its header would have ", length, " bytes, and the limit is 100 MB; ",
                            "save the tensors in several files, and long text in its own");
    }
    replace_file(path, [&](Replacement& file) {
      for (const Source* source : order) write_values(file, 8 + length, *source, is_sealed);
      if (is_sealed) {
        seal(header_);
        text = header_text(header_);
      }
      file.write(0, &length, 8);
      file.write(8, text.data(), text.size());
    });
  }

 private:
  struct Source {
    StoredTensor* stored;
    std::function<Array()> fetch;
  };

  /// The widest elements go first, which aligns every tensor for readers that map the file.
  std::vector<const Source*> lay_out() {
    std::vector<const Source*> order;
    std::int64_t end = 0;
    for (const int bits : {64, 32, 16, 8}) {
      for (const Source& source : sources_) {
        if (source.stored->type->bits != bits) continue;
        source.stored->begin = std::exchange(end, end + source.stored->bytes);
        order.push_back(&source);
      }
    }
    return order;
  }

  void write_values(Replacement& file, std::int64_t data, const Source& source, bool is_sealed) {
    Checksum sum;
    std::int64_t offset = data + source.stored->begin;
    for_each_piece(source.fetch(), [&](const Array& piece) {
      const View host = staging_.fetch(piece);
      const std::size_t bytes = extent_bytes(host);
      if (is_sealed) sum.add(host.data, bytes);
      file.write(offset, host.data, bytes);
      offset += static_cast<std::int64_t>(bytes);
    });
    if (is_sealed) source.stored->checksum = sum.str();
  }

  Header header_;
  std::vector<Source> sources_;
  Staging staging_;
};

}  // namespace lockstep::detail::io
