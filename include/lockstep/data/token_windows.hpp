#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>

#include "lockstep/data/mapped_array.hpp"

namespace lockstep::data {

/// The options of `TokenWindows`.
struct TokenWindowsOptions {
  /// The number of tokens from one window's start to the next one's. By default it is the length,
  /// so that each token is predicted once. With 1, a window starts at every token.
  std::optional<std::int64_t> stride{};
};

/// A language model's data set. A sample is a window of tokens, and as its target the same window
/// one token on. Tokens after the last whole window are left out. Copies share the tokens.
///
///     TokenWindows windows(map_tokens<std::uint16_t>("train.bin"), 1024);
class TokenWindows {
 public:
  /// `tokens` has one dimension, and more than `length` tokens.
  TokenWindows(const MappedArray<std::int64_t>& tokens, std::int64_t length,
               const TokenWindowsOptions& options = {});
  /// Takes the tokens as a CPU tensor, whose memory it shares.
  TokenWindows(const Tensor<std::int64_t>& tokens, std::int64_t length,
               const TokenWindowsOptions& options = {});

  /// Returns the number of windows.
  std::int64_t size() const;
  /// Returns copies of a window and of its target, as CPU tensors `[length]`.
  std::tuple<Tensor<std::int64_t>, Tensor<std::int64_t>> get(std::int64_t index) const;

  /// Returns a hash of the sizes and of 256 tokens, which a loader compares between processes and
  /// on a resume.
  std::uint64_t dataset_fingerprint() const;

 private:
  struct Source;
  std::shared_ptr<const Source> source_;
};

}  // namespace lockstep::data

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/token_windows-inl.hpp"
#endif
