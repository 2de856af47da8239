#pragma once

#include <algorithm>
#include <cstdint>
#include <lockstep/lockstep.hpp>
#include <stdexcept>
#include <string>

#include "tokenizer.hpp"

namespace gpt2 {

/// A text cut into windows of equal length. A sample is a window, and the same window one token on.
struct Windows {
  using Dataset = lockstep::data::Subset<lockstep::data::TokenWindows>;

  Dataset training;
  Dataset validation;
};

/// Holds out the last tenth of the windows for validation, but at most 32, and only so many that a
/// whole batch is left to train on.
inline Windows cut_into_windows(const Tokens& tokens, std::int64_t length,
                                std::int64_t batch_size) {
  const std::int64_t count = (std::ssize(tokens) - 1) / length;
  if (count <= batch_size) {
    throw std::runtime_error("the text is too short: it has " + std::to_string(tokens.size()) +
                             " tokens, and " + std::to_string(batch_size) + " windows of " +
                             std::to_string(length) + " with one more for validation need " +
                             std::to_string((batch_size + 1) * length + 1) +
                             "; give a longer text, or lower --context or --batch-size");
  }
  const std::int64_t held_out =
      std::min(std::clamp<std::int64_t>(count / 10, 1, 32), count - batch_size);
  using lockstep::indexing::Slice;
  const lockstep::data::TokenWindows all(lockstep::tensor<std::int64_t>(tokens), length);
  return {Windows::Dataset(all, Slice(0, -held_out)), Windows::Dataset(all, Slice(-held_out))};
}

}  // namespace gpt2
