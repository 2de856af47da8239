#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/backend/memory_summary.hpp"
#include "lockstep/core/holdings.hpp"

// Puts a device's holdings into words, and chooses the cures for `OutOfMemory`. This takes no lock
// and no device memory, so an allocator may call it while it holds its own.
namespace lockstep::detail {

/// Returns text such as "512 B" or "1.5 GiB".
inline std::string readable_bytes(std::size_t bytes) {
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (bytes < 1024) return concat(bytes, " B");
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1023.95; ++unit) amount /= 1024;
  const auto twentieths = static_cast<int>(amount * 20) + 1;  // This rounds to the nearest tenth.
  return concat(twentieths / 20, ".", twentieths % 20 / 2, " ", units[unit]);
}

/// Returns the figures that add up to the reserved bytes, with their names.
inline std::array<std::pair<const char*, std::size_t>, 7> figures_of(const MemorySummary& summary) {
  return {{{"weights", summary.weight_bytes},
           {"gradients", summary.gradient_bytes},
           {"optimizer state", summary.optimizer_state_bytes},
           {"activations", summary.activation_bytes},
           {"other tensors", summary.other_bytes},
           {"scratch", summary.scratch_bytes},
           {"cache", summary.cached_bytes}}};
}

inline std::size_t held_bytes(const Holdings& holdings, Purpose purpose, bool is_wide_real) {
  const std::int64_t bytes = holdings.bytes[static_cast<int>(purpose)][is_wide_real ? 1 : 0].load();
  return bytes > 0 ? static_cast<std::size_t>(bytes) : 0;
}

inline std::size_t held_bytes(const Holdings& holdings, Purpose purpose) {
  return held_bytes(holdings, purpose, false) + held_bytes(holdings, purpose, true);
}

struct Cure {
  const char* action;
  double freed_bytes;  ///< An estimate.
};

/// Returns the cures, with the one that frees most first. A request of `bytes` has failed, which
/// counts with the blocks of its purpose. One without a purpose is taken to grow with the batch.
inline std::vector<Cure> ranked_cures(const MemorySummary& summary, const Holdings& holdings,
                                      std::size_t bytes, Purpose purpose) {
  const auto real = [](std::size_t count) { return static_cast<double>(count); };
  const auto asked = [&](Purpose kind) { return purpose == kind ? real(bytes) : 0; };
  const double activations = real(summary.activation_bytes);
  double replicated = real(held_bytes(holdings, Purpose::replicated_state));
  if (purpose == Purpose::replicated_state) {
    // A first step is making the state, which will be at least as large as the gradients.
    replicated = std::max(replicated + real(bytes), real(summary.gradient_bytes));
  }
  const bool has_narrow_weights =
      held_bytes(holdings, Purpose::weight, false) > held_bytes(holdings, Purpose::weight, true);
  const double wide_weights = real(held_bytes(holdings, Purpose::weight, true)) +
                              (has_narrow_weights ? 0 : asked(Purpose::weight));
  // In training, 16-bit weights come with master weights, and so take more memory and not less,
  // unless those are sharded.
  const double share = 1.0 / holdings.sharding_ratio.load();
  const bool is_sharded =
      purpose == Purpose::sharded_state || held_bytes(holdings, Purpose::sharded_state) > 0;
  const double masters = 2 * wide_weights * (is_sharded ? share : 1);
  const bool is_training =
      summary.gradient_bytes + summary.optimizer_state_bytes + summary.activation_bytes > 0 ||
      purpose > Purpose::weight;
  const double wide_values = real(held_bytes(holdings, Purpose::activation, true)) +
                             real(held_bytes(holdings, Purpose::recomputed_activation, true)) +
                             wide_weights - (is_training ? masters : 0);
  // Other tensors, up to twice the request, may be the failing operation's own inputs and not kept
  // at all. Half of those go to each of the two cures.
  const double operands = std::min(real(summary.other_bytes), 2 * asked(Purpose::other));
  std::vector<Cure> cures{
      {"give the optimizer .sharded = true", replicated * (1 - share)},
      {"run the model's blocks through recompute(fn, arguments...), or detach() the results of "
       "graphs that are kept with no backward to come",
       real(held_bytes(holdings, Purpose::activation)) * 3 / 4},
      {"use a smaller batch, of half the size, and accumulate the gradients",
       (activations + operands + asked(Purpose::other)) / 2},
      {"make the model of a 16-bit type", wide_values / 2},
      {"release the tensors that are kept but no longer needed",
       real(summary.other_bytes) - operands / 2}};
  const double negligible = (real(summary.allocated_bytes) + real(bytes)) / 100;
  std::erase_if(cures, [&](const Cure& cure) { return cure.freed_bytes <= negligible; });
  std::sort(cures.begin(), cures.end(),
            [](const Cure& a, const Cure& b) { return a.freed_bytes > b.freed_bytes; });
  return cures;
}

/// Returns the end of an `OutOfMemory`'s message, for a request of `bytes` by the calling thread.
inline std::string memory_advice(const MemorySummary& summary, const Holdings& holdings,
                                 std::size_t bytes) {
  std::string text = "It holds";
  for (const auto& [name, figure] : figures_of(summary)) {
    text += concat(" ", name, " ", readable_bytes(figure), ",");
  }
  text.back() = '.';
  const std::vector<Cure> cures = ranked_cures(summary, holdings, bytes, allocation_purpose());
  if (cures.empty()) return text + " Use a smaller model, or an optimizer that keeps less state";
  for (std::size_t i = 0; i < cures.size(); ++i) {
    text += concat(i == 0 ? " To free most, " : "; or ", cures[i].action, " (about ",
                   readable_bytes(static_cast<std::size_t>(cures[i].freed_bytes)), ")");
  }
  return text;
}

}  // namespace lockstep::detail
