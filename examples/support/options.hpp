#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <exception>
#include <functional>
#include <iostream>
#include <limits>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

// Each example declares its options with CLI11. This file has the validators that they share, and
// turns errors into messages and exit statuses. The validators are stricter than CLI11's own, which
// read "010" as 8, clamp a number that overflows, and take "nan" for a positive number.
namespace example {

/// Returns the value of `text` if all of it is a decimal number that fits the type.
template <class Number>
std::optional<Number> decimal(const std::string& text) {
  Number value{};
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc() || end != last) return std::nullopt;
  return value;
}

/// Pass this to `transform`, since it removes the leading zeros that CLI11 would read as octal.
inline CLI::Validator whole_number(
    std::int64_t least, std::int64_t greatest = std::numeric_limits<std::int32_t>::max()) {
  return {[=](std::string& text) -> std::string {
            const auto value = decimal<std::int64_t>(text);
            if (!value || *value < least || *value > greatest) {
              return "must be a whole number from " + std::to_string(least) + " to " +
                     std::to_string(greatest) + ", not '" + text + "'";
            }
            text = std::to_string(*value);
            return "";
          },
          ""};
}

inline CLI::Validator positive_number() {
  return {[](const std::string& text) -> std::string {
            const auto value = decimal<double>(text);
            if (value && std::isfinite(*value) && *value > 0) return "";
            return "must be a number above 0, not '" + text + "'";
          },
          ""};
}

/// Accepts the choices in any case. Pass this to `transform`, which then stores the lower case.
inline CLI::Validator one_of(const std::vector<std::string>& choices) {
  return {[=](std::string& text) -> std::string {
            std::string lower = text;
            for (char& c : lower)
              c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
            if (std::ranges::count(choices, lower) == 0) {
              std::string list;
              for (const std::string& known : choices) list += (list.empty() ? "" : ", ") + known;
              return "must be one of " + list + ", not '" + text + "'";
            }
            text = lower;
            return "";
          },
          ""};
}

/// Words a mistake on the command line as quickstart.sh does. CLI11 writes "--name: reason".
inline std::string usage_message(const CLI::App& app, const CLI::ParseError& error) {
  if (error.get_name() == "ExtrasError") {
    const std::string extra = app.remaining().front();
    return "unknown option '" + extra.substr(0, extra.find('=')) + "'";
  }
  std::string text = error.what();
  const auto colon = text.find(':');
  if (colon == std::string::npos) return text;
  if (error.get_name() == "ArgumentMismatch") return text.substr(0, colon) + " needs a value";
  return text.erase(colon, 1);
}

/// Parses the command line, calls `program` and returns the exit status: that of `program`, 2 for a
/// mistake on the command line, or 1 for any other exception.
inline int run(CLI::App& app, int argc, char** argv, const std::function<int()>& program) {
  for (CLI::Option* option : app.get_options()) {
    // An option may be repeated. Without the check, `--save --seed=1` would write to "--seed=1".
    option->take_last()->check(
        [](const std::string& text) { return text.starts_with("--") ? "needs a value" : ""; });
  }
  try {
    app.parse(argc, argv);
    return program();
  } catch (const CLI::ParseError& error) {
    if (app.count("--help") > 0) return app.exit(CLI::CallForHelp());
    std::cerr << "error: " << usage_message(app, error) << "; see --help\n";
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace example
