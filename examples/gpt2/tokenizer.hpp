#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <queue>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "utf8.hpp"
#include "vocabulary.hpp"
#include "words.hpp"

namespace gpt2 {

using Tokens = std::vector<std::int64_t>;

/// GPT-2's byte-pair encoding. Each word starts as one token a byte, and neighbours are then merged
/// in the order of the vocabulary's merges.
class Tokenizer {
 public:
  explicit Tokenizer(Vocabulary vocabulary) : vocabulary_(std::move(vocabulary)) {
    std::unordered_map<std::string, char> byte_of;
    for (int byte = 0; byte < 256; ++byte) {
      byte_of[symbol_of(byte)] = static_cast<char>(byte);
      byte_tokens_[byte] = vocabulary_.id_of(symbol_of(byte));
    }
    for (const auto& [symbols, id] : vocabulary_.ids) {
      std::string& bytes = bytes_[id];
      for (std::string_view rest = symbols; !rest.empty();) {
        const std::string symbol(rest.substr(0, first_character(rest).size));
        bytes += byte_of.contains(symbol) ? std::string(1, byte_of[symbol]) : symbol;
        rest.remove_prefix(symbol.size());
      }
    }
    for (const auto& [text, id] : vocabulary_.added) bytes_[id] = text;
    std::size_t rank = 0;
    for (const auto& [left, right] : vocabulary_.merges) {
      merges_[{vocabulary_.id_of(left), vocabulary_.id_of(right)}] = {
          rank++, vocabulary_.id_of(left + right)};
    }
  }

  const Vocabulary& vocabulary() const { return vocabulary_; }
  /// Returns the number of embeddings that a model needs for these tokens.
  std::int64_t size() const { return bytes_.rbegin()->first + 1; }

  Tokens encode(std::string_view text) const {
    if (const auto at = find_invalid_utf8(text)) {
      throw std::runtime_error("the text is not UTF-8, at byte " + std::to_string(*at + 1) +
                               "; convert it with iconv");
    }
    Tokens tokens;
    std::unordered_map<std::string_view, Tokens> known_words;
    const auto add_word = [&](std::string_view word) {
      Tokens& own = known_words[word];
      if (own.empty()) own = encode_word(word);
      tokens.insert(tokens.end(), own.begin(), own.end());
    };
    std::size_t start = 0;
    for (std::size_t at = 0; at < text.size();) {
      const auto [size, id] = added_token_at(text.substr(at));
      if (size > 0) {
        for_each_word(text.substr(start, at - start), add_word);
        tokens.push_back(id);
        start = at + size;
      }
      at = std::max(at + 1, start);
    }
    for_each_word(text.substr(start), add_word);
    return tokens;
  }

  /// Returns a token's bytes, which need not be whole characters. An unknown token has none.
  std::string decode(std::int64_t token) const {
    const auto found = bytes_.find(token);
    return found != bytes_.end() ? found->second : "";
  }

 private:
  struct Merge {
    std::size_t rank;
    std::int64_t result;
  };

  /// Returns the size and id of the longest added token that `text` starts with, or a size of 0.
  std::pair<std::size_t, std::int64_t> added_token_at(std::string_view text) const {
    std::pair<std::size_t, std::int64_t> longest;
    for (const auto& [added, id] : vocabulary_.added) {
      if (added.size() > longest.first && text.starts_with(added)) longest = {added.size(), id};
    }
    return longest;
  }

  /// The tokens form a linked list, and the possible merges wait in a heap, so that a word of a
  /// million letters takes no quadratic time.
  Tokens encode_word(std::string_view word) const {
    constexpr std::int64_t merged_away = -1;
    const std::ptrdiff_t end = std::ssize(word);
    Tokens tokens;
    std::vector<std::ptrdiff_t> previous;
    std::vector<std::ptrdiff_t> next;
    for (std::ptrdiff_t i = 0; i < end; ++i) {
      tokens.push_back(byte_tokens_[static_cast<unsigned char>(word[i])]);
      previous.push_back(i - 1);
      next.push_back(i + 1);
    }
    const auto merge_at = [&](std::ptrdiff_t i) -> const Merge* {
      if (i < 0 || next[i] == end) return nullptr;
      const auto found = merges_.find({tokens[i], tokens[next[i]]});
      return found != merges_.end() ? &found->second : nullptr;
    };
    using RankAndPlace = std::pair<std::size_t, std::ptrdiff_t>;
    std::priority_queue<RankAndPlace, std::vector<RankAndPlace>, std::greater<>> heap;
    const auto offer = [&](std::ptrdiff_t i) {
      if (const Merge* merge = merge_at(i)) heap.emplace(merge->rank, i);
    };

    for (std::ptrdiff_t i = 0; i < end; ++i) offer(i);
    while (!heap.empty()) {
      const auto [rank, i] = heap.top();
      heap.pop();
      const Merge* merge = merge_at(i);
      if (merge == nullptr || merge->rank != rank) continue;  // An earlier merge changed the pair.
      tokens[i] = merge->result;
      tokens[next[i]] = merged_away;
      next[i] = next[next[i]];
      if (next[i] != end) previous[next[i]] = i;
      offer(previous[i]);
      offer(i);
    }
    std::erase(tokens, merged_away);
    return tokens;
  }

  Vocabulary vocabulary_;
  std::array<std::int64_t, 256> byte_tokens_{};
  std::map<std::int64_t, std::string> bytes_;
  std::map<std::pair<std::int64_t, std::int64_t>, Merge> merges_;
};

}  // namespace gpt2
