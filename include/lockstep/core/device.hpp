#pragma once

#include <cctype>
#include <charconv>
#include <compare>
#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>

#include "lockstep/core/error.hpp"

namespace lockstep {

/// Tells a CPU device from a GPU.
enum class DeviceKind : std::uint8_t { cpu, cuda };

namespace detail {

/// Every device index is less than this.
inline constexpr int max_devices = 1024;

inline std::string trimmed_lower_case(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  const auto first = text.find_first_not_of(spaces);
  if (first == std::string_view::npos) return {};
  std::string result(text.substr(first, text.find_last_not_of(spaces) - first + 1));
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

/// Returns the index that `digits` spell, or nothing if they are not a valid device index.
inline std::optional<int> parse_device_index(std::string_view digits) {
  int index = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, index);
  if (error != std::errc{} || stop != end || digits.front() == '-' || index >= max_devices) {
    return std::nullopt;
  }
  return index;
}

}  // namespace detail

/// Names a place where tensors live. Whether the device exists is checked when it is first used.
/// `cpu:0`, `cpu:1`, ... are distinct devices that compute on one thread each, and follow the same
/// rules as GPUs.
///
/// The default is `cpu:0`. Text converts as `parse` reads it, and any other text is a
/// `DeviceError`.
/// ```cpp
/// auto on_gpu = x.to("cuda:1");
/// ```
class Device {
 public:
  constexpr Device() = default;
  constexpr Device(DeviceKind kind, int index) : kind_(kind), index_(index) {}
  Device(std::string_view name) {
    const std::optional<Device> parsed = parse(name);
    if (!parsed) {
      detail::fail<DeviceError>("Device: '", name, "' names no device; write cpu, cpu:N, cuda or ",
                                "cuda:N, with N below ", detail::max_devices);
    }
    *this = *parsed;
  }
  Device(const char* name) : Device(std::string_view(name)) {}
  Device(const std::string& name) : Device(std::string_view(name)) {}

  /// Reads "cpu", "cpu:1", "cuda" or "cuda:1", in any case and with any spaces around the parts.
  /// Returns nothing for any other text.
  static std::optional<Device> parse(std::string_view name) {
    const auto colon = name.find(':');
    const std::string kind = detail::trimmed_lower_case(name.substr(0, colon));
    const std::optional<int> index =
        colon == std::string_view::npos
            ? 0
            : detail::parse_device_index(detail::trimmed_lower_case(name.substr(colon + 1)));
    if (!index || (kind != "cpu" && kind != "cuda")) return std::nullopt;
    return Device(kind == "cpu" ? DeviceKind::cpu : DeviceKind::cuda, *index);
  }

  /// `kind` and `index` are the two parts of a name such as "cuda:1".
  constexpr DeviceKind kind() const { return kind_; }
  constexpr int index() const { return index_; }
  /// `is_cpu` and `is_cuda` test the kind.
  constexpr bool is_cpu() const { return kind_ == DeviceKind::cpu; }
  constexpr bool is_cuda() const { return kind_ == DeviceKind::cuda; }
  /// Returns the name, which always has an index, as "cpu:0" does.
  std::string str() const { return detail::concat(is_cpu() ? "cpu:" : "cuda:", index_); }

  // `==` is declared explicitly, because nvcc leaves the `==` that `<=>` implies undefined.
  /// `==` and `<=>` compare the kind, with CPU devices first, and then the index.
  friend constexpr bool operator==(const Device&, const Device&) = default;
  friend constexpr auto operator<=>(const Device&, const Device&) = default;
  /// Prints the name.
  friend std::ostream& operator<<(std::ostream& out, const Device& device) {
    return out << device.str();
  }

 private:
  DeviceKind kind_ = DeviceKind::cpu;
  int index_ = 0;
};

}  // namespace lockstep
