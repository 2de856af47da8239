#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "files.hpp"

// A tokenizer's tokens and merges, and Hugging Face's files of them.
namespace gpt2 {

inline constexpr const char* end_of_text = "<|endoftext|>";

/// Returns the character that stands for a byte in a vocabulary. A byte that is a visible character
/// of Latin-1 stands for itself, and the others take the characters from U+0100 on, in order.
inline std::string symbol_of(int byte) {
  int code = byte;
  if (byte <= 0x20) code = 0x100 + byte;
  if (byte >= 0x7F && byte <= 0xA0) code = 0x121 + (byte - 0x7F);
  if (byte == 0xAD) code = 0x143;
  if (code < 0x80) return {static_cast<char>(code)};
  return {static_cast<char>(0xC0 | code >> 6), static_cast<char>(0x80 | (code & 0x3F))};
}

struct Vocabulary {
  std::map<std::string, std::int64_t> ids;  ///< Tokens are spelt with `symbol_of`, here and below.
  std::vector<std::pair<std::string, std::string>> merges;
  /// Tokens such as `end_of_text`, as plain text. They are found before the text is cut into words.
  std::map<std::string, std::int64_t> added;

  std::int64_t id_of(const std::string& token) const {
    const auto found = ids.find(token);
    if (found != ids.end() && found->second >= 0) return found->second;
    throw std::runtime_error("the vocabulary lacks '" + token +
                             "'; it needs all 256 bytes, and every token of its merges");
  }

  /// Takes a merge as the files write it, with a space between the two tokens.
  void add_merge(const std::string& pair) {
    const auto space = pair.find(' ');
    if (space == std::string::npos) throw std::runtime_error("'" + pair + "' is not two tokens");
    merges.emplace_back(pair.substr(0, space), pair.substr(space + 1));
  }
};

/// Returns the smallest vocabulary: a token for each byte, and `end_of_text`.
inline Vocabulary byte_vocabulary() {
  Vocabulary vocabulary;
  for (int byte = 0; byte < 256; ++byte) vocabulary.ids[symbol_of(byte)] = byte;
  vocabulary.added[end_of_text] = vocabulary.ids[end_of_text] = 256;
  return vocabulary;
}

inline Vocabulary from_tokenizer_json(nlohmann::json file) {
  Vocabulary vocabulary;
  nlohmann::json& splitter = file["pre_tokenizer"];
  bool is_gpt2 = file["model"].value("type", "BPE") == "BPE" && file["normalizer"].is_null() &&
                 splitter["type"] == "ByteLevel" && splitter["add_prefix_space"] != true &&
                 splitter["use_regex"] != false && file["model"]["ignore_merges"] != true;
  for (nlohmann::json& token : file["added_tokens"]) {
    vocabulary.added[token.at("content").get<std::string>()] = token.at("id").get<std::int64_t>();
    for (const char* flag : {"lstrip", "rstrip", "single_word"}) is_gpt2 &= token[flag] != true;
  }
  if (!is_gpt2) throw std::runtime_error("it is not GPT-2's kind of byte-pair encoding");
  file["model"].at("vocab").get_to(vocabulary.ids);
  for (const nlohmann::json& merge : file["model"].at("merges")) {
    if (merge.is_string()) {
      vocabulary.add_merge(merge.get<std::string>());
    } else {
      vocabulary.merges.emplace_back(merge.at(0).get<std::string>(),
                                     merge.at(1).get<std::string>());
    }
  }
  return vocabulary;
}

/// Reads a folder's tokenizer.json, or else its vocab.json and merges.txt.
inline Vocabulary read_vocabulary(const std::filesystem::path& folder) try {
  if (exists(folder / "tokenizer.json") || !exists(folder / "vocab.json")) {
    return from_tokenizer_json(nlohmann::json::parse(read_file(folder / "tokenizer.json")));
  }
  Vocabulary vocabulary;
  nlohmann::json::parse(read_file(folder / "vocab.json")).get_to(vocabulary.ids);
  vocabulary.added[end_of_text] = vocabulary.id_of(end_of_text);
  std::istringstream lines(read_text(folder / "merges.txt"));
  for (std::string line; std::getline(lines, line);) {
    if (!line.empty() && !line.starts_with("#version")) vocabulary.add_merge(line);
  }
  return vocabulary;
} catch (const std::exception& error) {
  throw std::runtime_error("cannot use the tokenizer in " + in_quotes(folder) + ": " +
                           error.what());
}

/// Writes the folder's tokenizer.json.
inline void write_vocabulary(const std::filesystem::path& folder, const Vocabulary& vocabulary) {
  auto file = nlohmann::json::parse(R"({
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true},
    "decoder": {"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true},
    "model": {"type": "BPE", "merges": []}})");
  auto token = nlohmann::json::parse(R"({
    "special": true, "normalized": false, "lstrip": false, "rstrip": false, "single_word": false})");
  // Hugging Face numbers the added tokens in the order of the file.
  std::map<std::int64_t, std::string> added;
  for (const auto& [text, id] : vocabulary.added) added[id] = text;
  for (const auto& [id, text] : added) {
    token["id"] = id;
    token["content"] = text;
    file["added_tokens"].push_back(token);
  }
  file["model"]["vocab"] = vocabulary.ids;
  for (const auto& [left, right] : vocabulary.merges) {
    file["model"]["merges"].push_back(std::string(left).append(" ").append(right));
  }
  write_file(folder / "tokenizer.json", file.dump());
}

}  // namespace gpt2
