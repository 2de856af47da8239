#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iostream>
#include <limits>
#include <map>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace example {

/// A mistake on the command line.
struct UsageError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// A command line of `--name value`, `--name=value` and `--flag`.
class Options {
 public:
  /// The help text declares the options: a line that starts with "  --name VALUE" or "  --flag".
  /// `arguments` leave out the program's name.
  Options(std::span<const std::string> arguments, std::string_view help) {
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const std::string& argument = arguments[i];
      const std::size_t equals = argument.find('=');
      const std::string name = argument.substr(0, equals);
      if (!takes_value(name, help)) {
        if (equals != std::string::npos) throw UsageError(name + " takes no value");
        values_[name] = "";
      } else if (equals != std::string::npos) {
        values_[name] = argument.substr(equals + 1);
      } else if (i + 1 < arguments.size() && !arguments[i + 1].starts_with("--")) {
        values_[name] = arguments[++i];
      } else {
        throw UsageError(name + " needs a value");
      }
    }
  }

  bool has(const std::string& name) const { return values_.contains(name); }

  std::string text(const std::string& name, const std::string& fallback = "") const {
    return has(name) ? values_.at(name) : fallback;
  }

  std::int64_t integer(const std::string& name, std::int64_t fallback, std::int64_t least = 1,
                       std::int64_t greatest = std::numeric_limits<std::int32_t>::max()) const {
    std::int64_t value = fallback;
    if (has(name) && !(parse(text(name), value) && value >= least && value <= greatest)) {
      throw UsageError(name + " must be a whole number from " + std::to_string(least) + " to " +
                       std::to_string(greatest) + ", not '" + text(name) + "'");
    }
    return value;
  }

  /// One of `choices`, in any case; by default the first.
  std::string choice(const std::string& name, const std::vector<std::string>& choices) const {
    std::string value = text(name, choices.front());
    for (char& c : value) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    if (std::ranges::count(choices, value) > 0) return value;
    std::string list;
    for (const std::string& known : choices) list += (list.empty() ? "" : ", ") + known;
    throw UsageError(name + " must be one of " + list + ", not '" + text(name) + "'");
  }

  double positive(const std::string& name, double fallback) const {
    double value = fallback;
    if (has(name) && !(parse(text(name), value) && std::isfinite(value) && value > 0)) {
      throw UsageError(name + " must be a number above 0, not '" + text(name) + "'");
    }
    return value;
  }

 private:
  static bool takes_value(const std::string& name, std::string_view help) {
    const std::string line_start = "\n  " + name + " ";
    const std::size_t found = help.find(line_start);
    if (!name.starts_with("--") || found == std::string_view::npos) {
      throw UsageError("unknown option '" + name + "'");
    }
    return !help.substr(found + line_start.size()).starts_with(' ');
  }

  template <class Number>
  static bool parse(const std::string& digits, Number& value) {
    const char* last = digits.data() + digits.size();
    const auto [end, error] = std::from_chars(digits.data(), last, value);
    return error == std::errc() && end == last;
  }

  std::map<std::string, std::string> values_;
};

/// The body of `main`: answers `--help`, calls `program`, and reports what it throws.
inline int run(int argc, char** argv, std::string_view help, int (*program)(const Options&)) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0) {
    std::cout << help;
    return 0;
  }
  try {
    return program(Options(arguments, help));
  } catch (const UsageError& error) {
    std::cerr << "error: " << error.what() << "; see --help\n";
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace example
