#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <map>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/core/error.hpp"

namespace lockstep {
namespace detail::io {

/// Whether `key` is the member that `prefix` names, or lies inside it: "fc" covers "fc.bias", and
/// not "fc2.bias".
bool covers(std::string_view prefix, std::string_view key);

}  // namespace detail::io

/// Turns a file's keys into a module's. It takes either a function, or pairs of an old and a new
/// prefix, of which the first that matches a key is used.
class Rename {
 public:
  /// The old and the new prefixes.
  using Pairs = std::vector<std::pair<std::string, std::string>>;

  Rename() = default;
  Rename(std::initializer_list<Pairs::value_type> pairs) : pairs_(pairs) {}
  Rename(Pairs pairs) : pairs_(std::move(pairs)) {}
  /// Takes the pairs in reverse order, so that the longest prefix that matches a key comes first.
  Rename(const std::map<std::string, std::string>& pairs) : pairs_(pairs.rbegin(), pairs.rend()) {}
  /// Takes a function from the file's key to the module's.
  template <std::invocable<const std::string&> Function>
  Rename(Function function) : function_(std::move(function)) {}

  /// Returns the module's key for a file's. A key that no prefix matches stays as it is.
  std::string operator()(const std::string& key) const;

 private:
  Pairs pairs_;
  std::function<std::string(const std::string&)> function_;
};

/// The options of `load`.
struct LoadOptions {
  /// Whether a missing, unexpected or mismatched key is an error, or only goes into the report.
  bool strict = true;
  /// Members to leave as they are, by the module's names: "fc" or "fc.bias".
  std::vector<std::string> skip{};
  Rename rename{};  ///< Changes the file's keys, as in `{{"classifier", "fc"}}`.
  /// Whether a 16-bit parameter keeps the finer values of a float file in host memory, until an
  /// optimizer starts its master weights from them. A program that does not train can save that.
  bool master_weights = true;
  /// Matrices that the file holds transposed, by the ends of the module's names: "c_fc.weight".
  std::vector<std::string> transpose{};
};

/// What `load` did. Each of the module's keys is in exactly one of the first four lists.
struct LoadReport {
  std::vector<std::string> loaded{};   ///< The keys that were filled from the file.
  std::vector<std::string> skipped{};  ///< The keys that the option `skip` covers.
  std::vector<std::string> missing{};  ///< The keys that the file lacks.
  /// Each entry is a key, followed by the shapes or types that differ.
  std::vector<std::string> mismatched{};
  std::vector<std::string> unexpected{};  ///< Keys of the file that the module does not have.
  /// The wrapper's prefix that was removed from the file's keys, such as "module.".
  std::string removed_prefix{};

  /// Returns the number of the module's keys.
  std::size_t total() const {
    return loaded.size() + skipped.size() + missing.size() + mismatched.size();
  }

  /// Returns a summary such as "loaded 120 of 122 tensors", and lists the keys that were not
  /// loaded.
  std::string str() const;
  /// Lists the missing, mismatched and unexpected keys. The text is empty if there are none.
  std::string problems() const;

  /// Prints `str()`.
  friend std::ostream& operator<<(std::ostream& out, const LoadReport& report) {
    return out << report.str();
  }
};

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/io/load_options-inl.hpp"
#endif
