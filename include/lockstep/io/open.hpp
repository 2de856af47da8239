#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "lockstep/io/seal.hpp"

// Finds out what a file is, and where its tensors are.
namespace lockstep::detail::io {

/// The first bytes of a file, and what they say about it.
class FileStart {
 public:
  explicit FileStart(const InputFile& file)
      : bytes_(file.text(0, std::min<std::int64_t>(file.size(), 256))) {}

  /// Returns the first 8 bytes as a number, which in a safetensors file is the header's length.
  std::uint64_t header_bytes() const {
    std::uint64_t length = 0;
    std::memcpy(&length, bytes_.data(), std::min(bytes_.size(), sizeof length));
    return length;
  }
  bool is_safetensors() const {
    return bytes_.size() > 8 && header_bytes() <= max_header_bytes &&
           (bytes_[8] == '{' || spaces.find(bytes_[8]) != std::string_view::npos);
  }
  bool is_json() const { return is_text() && text().starts_with('{'); }
  /// Returns the length of the UTF-8 byte order mark that some editors put before text, or 0.
  std::int64_t bom_bytes() const { return bytes_.starts_with("\xef\xbb\xbf") ? 3 : 0; }

  /// For a file that is not safetensors, says what it seems to be and what the user can do.
  std::string diagnosis() const {
    const std::string convert = "convert it with examples/convert_pth.py";
    if (bytes_.empty()) return "the file is empty; copy or download it again";
    if (bytes_.starts_with("PK\x03\x04") && bytes_.find("data.pkl") != std::string::npos) {
      return "this is a PyTorch .pth file (a zip of pickles), not safetensors; " + convert;
    }
    if (bytes_.starts_with("PK\x03\x04") || bytes_.starts_with("PK\x05\x06")) {
      return "this is a zip archive; unpack it, or, if it is a PyTorch .pth file, " + convert;
    }
    if (bytes_.size() > 8 && bytes_[8] == '{') {
      return concat("its header claims ", header_bytes(), " bytes, and the limit is 100 MB; if ",
                    "the file is not damaged, split it into shards");
    }
    if (bytes_.size() > 2 && bytes_[0] == '\x80' && bytes_[1] >= 2 && bytes_[1] <= 5) {
      return "this is a Python pickle, as older PyTorch .pth files are; " + convert;
    }
    if (bytes_.starts_with("\x1f\x8b")) return "this is a gzip file; unpack it with gunzip";
    if (text().starts_with("version https://git-lfs")) {
      return "this is a Git LFS pointer, not the file itself; run 'git lfs pull' to fetch that";
    }
    if (is_text() && text().starts_with('<')) {
      return "this is an HTML or XML page, probably a server's error; check the address and your "
             "access, and download the file again";
    }
    if (bytes_.size() <= 8) {
      return concat("it is truncated to ", bytes_.size(), " bytes; copy or download it again");
    }
    return "this is not a safetensors file; save the weights with safetensors.torch.save_file";
  }

 private:
  static constexpr std::string_view spaces = " \t\r\n";

  bool is_text() const { return bytes_.find('\0') == std::string::npos; }
  std::string_view text() const {
    const std::size_t first = bytes_.find_first_not_of(spaces, bom_bytes());
    return std::string_view(bytes_).substr(std::min(first, bytes_.size()));
  }

  std::string bytes_;
};

/// Parses the header of one safetensors file, and verifies it if the file is a checkpoint. Each
/// tensor in the result keeps the file open.
inline Header open_single(const std::shared_ptr<const InputFile>& file) {
  const FileStart start(*file);
  if (!start.is_safetensors()) fail<CheckpointError>(start.diagnosis());
  const auto length = static_cast<std::int64_t>(start.header_bytes());
  const std::int64_t data = 8 + length;
  if (data > file->size()) {
    fail_damaged(concat("it is truncated: its header ends at byte ", data, " of ", file->size()));
  }
  Header header = parse_header(file->text(8, length), file->size() - data);
  if (is_checkpoint(header)) unseal(header);
  for (auto& entry : header.tensors) {
    entry.second.begin += data;
    entry.second.file = file;
  }
  return header;
}

/// Parses the `.index.json` of a sharded file, and maps each tensor's name to its shard's file
/// name.
inline State parse_index(std::string_view text) {
  JsonReader json(text);
  State shards;
  bool has_map = false;
  std::string key;
  for (json.begin_object(); json.next_key(key);) {
    if (key != "weight_map") {
      json.skip();
      continue;
    }
    has_map = true;
    for (json.begin_object(); json.next_key(key);) {
      if (shards.contains(key)) fail_damaged(concat("it has a duplicate key '", key, "'"));
      shards.set(key, json.string());
    }
  }
  json.finish();
  if (!has_map) {
    fail<CheckpointError>("this is JSON with no weight_map, such as a model's configuration or a ",
                          "server's error; name the .safetensors file, or its .index.json");
  }
  return shards;
}

/// Opens a shard that an index names. An absolute name, or one with "..", is refused, so that a
/// downloaded index cannot name files elsewhere.
inline Header open_shard(const std::string& folder, const std::string& name) {
  if (name.starts_with('/') || ("/" + name + "/").find("/../") != std::string::npos ||
      name.find('\0') != std::string::npos) {
    fail<CheckpointError>("it lies outside the index's folder; put the shards beside the index");
  }
  return open_single(std::make_shared<const InputFile>(folder + name));
}

/// Opens each shard once, and joins the tensors that the index lists into one header.
inline Header open_sharded(const std::string& folder, const State& index) {
  Header whole;
  std::map<std::string, Header> shards;
  for (const auto& entry : index) {
    const std::string& shard = entry.second;
    if (!shards.contains(shard)) {
      shards[shard] = naming_file("a shard", shard, [&] { return open_shard(folder, shard); });
    }
    auto tensor = shards[shard].tensors.extract(entry.first);
    if (tensor.empty()) fail_damaged(concat("'", entry.first, "' is not in its shard ", shard));
    whole.tensors.insert(std::move(tensor));
  }
  return whole;
}

/// Opens a safetensors file, or the index of a sharded one. It reads headers only, and no values.
inline Header open_tensors(const std::string& path) {
  const auto file = std::make_shared<const InputFile>(path);
  const FileStart start(*file);
  if (!start.is_json()) return open_single(file);
  if (file->size() > max_header_bytes) {
    fail<CheckpointError>("this is JSON of ", file->size(),
                          " bytes, and the limit for an index is 100 MB; ",
                          "name the .safetensors file, or its .index.json");
  }
  const std::int64_t bom = start.bom_bytes();
  return open_sharded(folder_of(path), parse_index(file->text(bom, file->size() - bom)));
}

}  // namespace lockstep::detail::io
