#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/backend/mpi/link.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail::mpi {

/// Half of a ring all-reduce: each process has a part of the data, and every part travels once
/// round the ring. A part is any list of flat views, which are cut and joined into messages of one
/// size. All processes must add views of the same sizes in the same order.
class Ring {
 public:
  Ring(Link& link, std::size_t message_bytes)
      : link_(link), message_bytes_(message_bytes), parts_(link.size()) {}

  void add(int process, View flat) {
    std::vector<Message>& part = parts_[process];
    const std::size_t width = size_of(flat.dtype);
    for (auto left = static_cast<std::size_t>(flat.numel()); left > 0;) {
      if (part.empty() || part.back().bytes + width > message_bytes_) part.emplace_back();
      const std::size_t count = std::min(left, (message_bytes_ - part.back().bytes) / width);
      part.back().views.push_back({flat.data, flat.dtype, static_cast<std::int64_t>(count), 1});
      part.back().bytes += count * width;
      flat.data = flat.as<char>() + count * width;
      left -= count;
    }
  }

  /// Each part starts `distance` processes after its own. `take(view, bytes)` gets what arrives,
  /// before that is sent on.
  void run(int distance, void (*take)(const View&, std::string_view), Seconds timeout) {
    const int size = link_.size();
    std::size_t rounds = 0;
    for (const std::vector<Message>& part : parts_) rounds = std::max(rounds, part.size());
    for (std::vector<Message>& part : parts_) part.resize(rounds);
    const auto behind = [&](int steps) { return (link_.rank() + 2 * size - steps) % size; };
    for (std::size_t round = 0; round < rounds; ++round) {
      for (int step = distance; step < distance + size - 1; ++step) {
        std::string_view arrived = link_.pass(
            Channel::data, behind(-1), joined(parts_[behind(step)][round]), behind(1), timeout);
        for (const View& view : parts_[behind(step + 1)][round].views) {
          const std::string_view own = arrived.substr(0, extent_bytes(view));
          take(view, own);
          arrived.remove_prefix(own.size());
        }
      }
    }
  }

 private:
  struct Message {
    std::vector<View> views;
    std::size_t bytes = 0;
  };

  std::string_view joined(const Message& message) {
    if (message.views.size() == 1) return {message.views.front().as<char>(), message.bytes};
    text_.clear();
    for (const View& view : message.views) text_.append(view.as<char>(), extent_bytes(view));
    return text_;
  }

  Link& link_;
  std::size_t message_bytes_;
  std::vector<std::vector<Message>> parts_;  ///< By process.
  std::string text_;
};

}  // namespace lockstep::detail::mpi
