#include "card.hpp"

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace lockstep::sim {
namespace {

constexpr std::int64_t gib = std::int64_t{1} << 30U;

constexpr Card cards[] = {
    {"h100", "NVIDIA H100 80GB HBM3", 9, 0, 132, 2048, 32, 232448, 85017493504, 50, 1980, 2619},
    {"a100", "NVIDIA A100-SXM4-80GB", 8, 0, 108, 2048, 32, 166912, 80 * gib, 40, 1410, 1593},
    {"rtx3090", "NVIDIA GeForce RTX 3090", 8, 6, 82, 1536, 16, 101376, 24 * gib, 6, 1695, 9751},
    {"rtx4090", "NVIDIA GeForce RTX 4090", 8, 9, 128, 1536, 24, 101376, 24 * gib, 72, 2520, 10501},
    {"rtx5090", "NVIDIA GeForce RTX 5090", 12, 0, 170, 1536, 24, 101376, 32 * gib, 96, 2407, 14001},
    {"t4", "Tesla T4", 7, 5, 40, 1024, 16, 65536, 16 * gib, 4, 1590, 5001}};

[[noreturn]] void refuse_setting(const std::string& message) {
  std::fprintf(stderr, "simulator: %s\n", message.c_str());
  std::_Exit(EXIT_FAILURE);
}

const Card& chosen_card() {
  const char* name = std::getenv("LOCKSTEP_SIM_CARD");
  if (name == nullptr) return cards[0];
  std::string names;
  for (const Card& known : cards) {
    if (known.name == name) return known;
    names.append(names.empty() ? "" : ", ").append(known.name);
  }
  refuse_setting("LOCKSTEP_SIM_CARD is '" + std::string(name) + "', but must be one of " + names);
}

int chosen_multiprocessors() {
  const char* setting = std::getenv("LOCKSTEP_SIM_SMS");
  if (setting == nullptr) return card().multiprocessors;
  const std::string text = setting;
  int count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc{} || end != text.data() + text.size() || count < 1 || count > 1024) {
    refuse_setting("LOCKSTEP_SIM_SMS is '" + text + "', but must be a number from 1 to 1024");
  }
  return count;
}

}  // namespace

const Card& card() {
  static const Card& chosen = chosen_card();
  return chosen;
}

int reported_multiprocessors() {
  static const int count = chosen_multiprocessors();
  return count;
}

std::string description_for_cudnn() {
  const Card& gpu = card();
  std::ostringstream json;
  json << R"({"deviceName": ")" << gpu.product << '"';
  const auto add = [&](const char* key, auto value) { json << ", \"" << key << "\": " << value; };
  add("deviceVer", 100 * gpu.major + 10 * gpu.minor);
  add("multiProcessorCount", gpu.multiprocessors);
  add("maxThreadsPerSM", gpu.threads_per_multiprocessor);
  add("maxCtasPerSM", gpu.blocks_per_multiprocessor);
  add("maxSharedMemoryPerBlockOptin", gpu.most_shared_bytes);
  add("reservedSharedMemoryPerBlock", gpu.major >= 8 ? 1024 : 0);
  add("totalGlobalMem", gpu.memory_bytes);
  add("l2CacheSize", gpu.l2_cache_mib << 20U);
  add("smClockRateKHz", 1000 * gpu.clock_mhz);
  add("memClockRateKHz", 1000 * gpu.memory_clock_mhz);
  // The rest is the same on every card.
  json << R"(, "driverVer": 13000, "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0,
      "supportCoopLaunch": 1, "warpSize": 32, "maxGridSize": [2147483647, 65535, 65535],
      "maxBlockSize": [1024, 1024, 64], "maxThreadsPerBlock": 1024, "regsPerBlock": 65536,
      "maxRegistersPerSM": 65536, "maxSharedMemoryPerBlock": 49152})";
  return json.str();
}

}  // namespace lockstep::sim
