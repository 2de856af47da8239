#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <tuple>
#include <utility>

#include "lockstep/core/hash.hpp"
#include "lockstep/data/token_windows.hpp"
#include "lockstep/data/weighted_sampler.hpp"

namespace lockstep::data {

struct TokenWindows::Source {
  /// Returns `count` tokens from `first` on.
  using Read = std::function<detail::Array(std::int64_t first, std::int64_t count)>;

  Source(Read reader, std::int64_t tokens, std::int64_t window, const TokenWindowsOptions& options)
      : read(std::move(reader)), length(window), stride(options.stride.value_or(window)) {
    if (length < 1 || stride < 1) {
      detail::fail("TokenWindows: the length is ", length, " and the stride ", stride,
                   "; each must be at least 1");
    }
    if (tokens <= length) {
      detail::fail("TokenWindows: there are ", tokens, " tokens, and a window of ", length,
                   " needs one more for its target; give more tokens, or a shorter length");
    }
    windows = (tokens - length - 1) / stride + 1;
    fingerprint = detail::hash_combine(detail::hash_combine(tokens, length), stride);
    constexpr std::int64_t stretches = 16;
    const std::int64_t count = std::min<std::int64_t>(tokens, 16);
    for (std::int64_t i = 0; i < stretches; ++i) {
      const detail::Array some = detail::as_row_major(read((tokens - count) / 15 * i, count));
      for (std::int64_t k = 0; k < count; ++k) {
        fingerprint = detail::hash_combine(fingerprint, some.as<std::int64_t>()[k]);
      }
    }
  }

  Read read;
  std::int64_t length;
  std::int64_t stride;
  std::int64_t windows = 0;
  std::uint64_t fingerprint = 0;
};

LOCKSTEP_INLINE TokenWindows::TokenWindows(const MappedArray<std::int64_t>& tokens,
                                           std::int64_t length,
                                           const TokenWindowsOptions& options) {
  if (tokens.shape().dims() != 1) {
    detail::fail<ShapeError>("TokenWindows: the tokens have shape ", tokens.shape(), "; save them ",
                             "with one dimension, or use the array itself as a data set of rows");
  }
  const auto read = [tokens](std::int64_t first, std::int64_t count) -> detail::Array {
    return detail::var(tokens.read(first, count)).array();
  };
  source_ = std::make_shared<const Source>(read, tokens.size(), length, options);
}

LOCKSTEP_INLINE TokenWindows::TokenWindows(const Tensor<std::int64_t>& tokens, std::int64_t length,
                                           const TokenWindowsOptions& options) {
  detail::check_host_list("TokenWindows", "tokens", tokens);
  const auto read = [all = detail::var(tokens).array()](std::int64_t first, std::int64_t count) {
    return detail::narrowed(all, 0, first, count);
  };
  source_ = std::make_shared<const Source>(read, tokens.size(0), length, options);
}

LOCKSTEP_INLINE std::int64_t TokenWindows::size() const { return source_->windows; }

LOCKSTEP_INLINE std::uint64_t TokenWindows::dataset_fingerprint() const {
  return source_->fingerprint;
}

LOCKSTEP_INLINE std::tuple<Tensor<std::int64_t>, Tensor<std::int64_t>> TokenWindows::get(
    std::int64_t index) const {
  if (index < 0 || index >= size()) {
    detail::fail("TokenWindows: there is no sample ", index, " among ", size());
  }
  const detail::Array both = source_->read(index * source_->stride, source_->length + 1);
  // They are copies, so that a transform that masks the input in place leaves the target alone.
  const auto from = [&](std::int64_t start) {
    return detail::typed<std::int64_t>(
        detail::Var(detail::cloned(detail::narrowed(both, 0, start, source_->length))));
  };
  return {from(0), from(1)};
}

}  // namespace lockstep::data
