#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/data/input.hpp"
#include "lockstep/io/json.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::string quoted_text(std::string_view text) {
  std::string quoted = io::json_label(text);
  quoted.front() = quoted.back() = '\'';
  return quoted;
}

LOCKSTEP_INLINE void Input::unpack(std::size_t count) {
  constexpr std::size_t least_step = std::size_t{1} << 16U;
  std::size_t filled = ahead_.size();
  unpacked_.erase(unpacked_.begin(), unpacked_.end() - static_cast<std::ptrdiff_t>(filled));
  while (filled < count && filled == unpacked_.size()) {
    unpacked_.resize(filled + std::min(count - filled, std::max(filled, least_step)));
    filled += unpacker_->read(std::span(unpacked_).subspan(filled));
  }
  unpacked_.resize(filled);
  ahead_ = unpacked_;
}

}  // namespace lockstep::detail
