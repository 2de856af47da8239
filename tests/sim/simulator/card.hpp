#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// The kind of GPU that the machine has. Two variables are read, once:
//   LOCKSTEP_SIM_CARD  h100 (the default), a100, rtx3090, rtx4090, rtx5090 or t4
//   LOCKSTEP_SIM_SMS   the multiprocessors that the runtime reports, in place of the card's own
namespace lockstep::sim {

/// Figures from the card's data sheet.
struct Card {
  std::string_view name;
  std::string_view product;
  int major;
  int minor;
  int multiprocessors;
  int threads_per_multiprocessor;
  int blocks_per_multiprocessor;
  int most_shared_bytes;  ///< Of a block that opts in.
  std::int64_t memory_bytes;
  int l2_cache_mib;
  int clock_mhz;
  int memory_clock_mhz;

  bool has_bfloat16() const { return major >= 8; }
  bool has_tf32() const { return major >= 8; }
};

const Card& card();

/// With few, small inputs outgrow a kernel's grid. cuDNN always plans for the card's own number.
int reported_multiprocessors();

/// The card as JSON, from which cuDNN makes the device properties that it plans for.
std::string description_for_cudnn();

}  // namespace lockstep::sim
