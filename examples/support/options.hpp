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
#include <string>
#include <system_error>
#include <vector>

// Each example declares its options on a CLI::App with the functions below, and then calls `run`.
// CLI11 matches the arguments to the options and writes the help. The values are converted here,
// because CLI11 reads "010" as 8, clamps a number that overflows, takes "nan" for a positive
// number, and leaves a std::optional unset if the value is empty.
namespace example {

/// Returns whether all of `text` is a decimal number that fits in `value`, and stores it there.
template <class Number>
bool parse_decimal(const std::string& text, Number& value) {
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  return error == std::errc() && end == last;
}

/// Adds an option whose last value on the command line goes to `store`. If that returns false, the
/// error says that the value must be `allowed`.
inline void add_checked(CLI::App& app, const std::string& name, const std::string& placeholder,
                        const std::string& help, const std::string& allowed,
                        const std::function<bool(const std::string&)>& store) {
  const auto check = [=](const std::string& text) {
    if (store(text)) return;
    throw CLI::ValidationError(name + " must be " + allowed + ", not '" + text + "'");
  };
  app.add_option_function<std::string>(name, check, help)->type_name(placeholder)->take_last();
}

/// `Text` is std::string or std::optional<std::string>.
template <class Text>
void add_text(CLI::App& app, const std::string& name, const std::string& placeholder, Text& value,
              const std::string& help) {
  app.add_option<Text, std::string>(name, value, help)->type_name(placeholder)->take_last();
}

inline void add_integer(CLI::App& app, const std::string& name, std::int64_t& value,
                        const std::string& help, std::int64_t least = 1,
                        std::int64_t greatest = std::numeric_limits<std::int32_t>::max()) {
  add_checked(app, name, "N", help,
              "a whole number from " + std::to_string(least) + " to " + std::to_string(greatest),
              [&value, least, greatest](const std::string& text) {
                return parse_decimal(text, value) && value >= least && value <= greatest;
              });
}

inline void add_positive(CLI::App& app, const std::string& name, const std::string& placeholder,
                         double& value, const std::string& help) {
  add_checked(app, name, placeholder, help, "a number above 0", [&value](const std::string& text) {
    return parse_decimal(text, value) && std::isfinite(value) && value > 0;
  });
}

/// Accepts the choices in any case, and stores the lower case.
inline void add_choice(CLI::App& app, const std::string& name, const std::string& placeholder,
                       std::string& value, const std::vector<std::string>& choices,
                       const std::string& help) {
  std::string list;
  for (const std::string& known : choices) list += (list.empty() ? "" : ", ") + known;
  add_checked(app, name, placeholder, help, "one of " + list,
              [&value, choices](const std::string& text) {
                value = text;
                for (char& c : value)
                  c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
                return std::ranges::count(choices, value) > 0;
              });
}

inline constexpr const char* optional_choice = "[CHOICE]";

/// Adds an option that takes yes or no. Without a value it means yes.
inline void add_switch(CLI::App& app, const std::string& name, std::string& value,
                       const std::string& help) {
  add_choice(app, name, optional_choice, value, {"yes", "no"}, help);
}

/// Parses the arguments that follow the program's name. CLI11 would take the next argument as the
/// value in both `--save --seed=1` and `--save= --seed=1`. Here the first is an error, and the
/// second gives an empty value.
inline void parse(CLI::App& app, const std::vector<std::string>& arguments) {
  std::vector<std::string> words;
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    const std::string name = word->substr(0, word->find('='));
    if (!name.starts_with("--") || app.get_option_no_throw(name) == nullptr || name == "--help") {
      throw CLI::ValidationError("unknown option '" + name + "'");
    }
    const bool joined = name != *word;
    const bool is_bare = !joined && (word + 1 == arguments.end() || word[1].starts_with("--"));
    if (is_bare && app.get_option(name)->get_type_name() != optional_choice) {
      throw CLI::ValidationError(name + " needs a value");
    }
    words.push_back(name);
    words.push_back(is_bare ? "yes" : joined ? word->substr(name.size() + 1) : *++word);
  }
  app.parse(std::vector<std::string>(words.rbegin(), words.rend()));  // CLI11 reads from the back.
}

/// Answers `--help`, or else parses the command line and calls `program`. Returns the exit status:
/// that of `program`, 2 for a mistake on the command line, or 1 for any other exception.
inline int run(CLI::App& app, int argc, char** argv, const std::function<int()>& program) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0) {
    std::cout << app.help();
    return 0;
  }
  try {
    parse(app, arguments);
    return program();
  } catch (const CLI::ParseError& error) {
    std::cerr << "error: " << error.what() << "; see --help\n";
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace example
