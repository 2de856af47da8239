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
  using Dataset = lockstep::data::TensorDataset<std::int64_t, std::int64_t>;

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
  const auto all = lockstep::tensor<std::int64_t>(tokens);
  const auto windows = [&](std::int64_t first, std::int64_t rows) {
    const auto from = [&](std::int64_t start) {
      return reshape(narrow(all, 0, start, rows * length), {rows, length});
    };
    return Windows::Dataset(from(first * length), from(first * length + 1));
  };
  return {windows(0, count - held_out), windows(count - held_out, held_out)};
}

}  // namespace gpt2
