#pragma once

#include <cstddef>
#include <ostream>
#include <string>
#include <string_view>

#include "lockstep/backend/memory.hpp"
#include "lockstep/backend/memory_advice.hpp"

namespace lockstep {

LOCKSTEP_INLINE std::ostream& operator<<(std::ostream& out, const MemorySummary& summary) {
  std::string text = detail::concat(
      summary.device, " has ", detail::readable_bytes(summary.reserved_bytes), " reserved and ",
      detail::readable_bytes(summary.allocated_bytes), " allocated, with a peak of ",
      detail::readable_bytes(summary.peak_allocated_bytes));
  for (const auto& [name, bytes] : detail::figures_of(summary)) {
    constexpr std::size_t width = 27;
    const std::string amount = detail::readable_bytes(bytes);
    const std::string gap(width - std::string_view(name).size() - amount.size(), ' ');
    text += detail::concat("\n  ", name, gap, amount);
  }
  return out << text;
}

}  // namespace lockstep
