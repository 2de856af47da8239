#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/io/load_options.hpp"
#include "lockstep/io/load_plan.hpp"
#include "lockstep/nn/inventory.hpp"

// Decides which of a file's tensors goes where in a module, before anything is written.
namespace lockstep::detail::io {

/// A file's tensors, indexed by the names that they would have in the module.
struct RenamedKeys {
  std::map<std::string, const StoredEntry*> by_name{};
  std::string removed_prefix{};
  /// The largest number of wrapper prefixes that were removed from any one key.
  std::size_t wrappers = 0;
  /// If two keys got the same name, the text that reports them. Otherwise it is empty.
  std::string clash{};
};

/// Renames the keys that start with `part`. Each loses `part`, then up to `wrappers` of the
/// prefixes that PyTorch's `DataParallel` and `torch.compile` add, and then passes through
/// `rename`.
inline RenamedKeys rename_keys(const StoredTensors& stored, const std::string& part,
                               std::size_t wrappers, const Rename& rename) {
  RenamedKeys keys;
  for (auto i = stored.lower_bound(part); i != stored.end() && i->first.starts_with(part); ++i) {
    const std::string_view whole = std::string_view(i->first).substr(part.size());
    std::string_view key = whole;
    std::size_t removed = 0;
    for (; removed < wrappers && (key.starts_with("module.") || key.starts_with("_orig_mod."));
         ++removed) {
      key.remove_prefix(key.find('.') + 1);
    }
    if (removed > keys.wrappers) {
      keys.wrappers = removed;
      keys.removed_prefix = whole.substr(0, whole.size() - key.size());
    }
    const std::string name = rename(std::string(key));
    const StoredEntry*& holder = keys.by_name[name];
    if (holder != nullptr) {
      keys.clash = concat("'", holder->first, "' and '", i->first, "' both stand for '", name, "'");
    }
    holder = &*i;
  }
  return keys;
}

/// Removes the number of wrapper prefixes that makes the most keys match the module, and the fewest
/// in a tie. A real child that is called `module` therefore keeps its name.
inline RenamedKeys best_renaming(const StoredTensors& stored, const std::string& part,
                                 const Inventory& module, const Rename& rename) {
  constexpr std::size_t most_wrappers = 8;
  RenamedKeys best;
  std::size_t best_matches = 0;
  for (std::size_t wrappers = 0; wrappers <= most_wrappers; ++wrappers) {
    RenamedKeys keys = rename_keys(stored, part, wrappers, rename);
    if (keys.wrappers < wrappers) break;
    std::size_t matches = 0;
    for (const auto& entry : module.tensors) matches += keys.by_name.count(entry.name);
    if (wrappers == 0 || matches > best_matches) {
      best = std::move(keys);
      best_matches = matches;
    }
    if (matches == module.tensors.size()) break;
  }
  if (!best.clash.empty()) {
    fail<CheckpointError>(best.clash, "; give one another name with .rename");
  }
  return best;
}

/// Describes the difference in shape or type that keeps `stored` from going into `array`. Returns
/// an empty string if it fits.
inline std::string misfit(const StoredTensor& stored, const Array& array) {
  // Old versions of PyTorch saved a scalar with the shape [1].
  if (stored.shape != array.shape && !(array.dims() == 0 && stored.shape == Shape(1))) {
    return concat(" (", stored.shape, " in the file, ", array.shape, " in the module)");
  }
  if (converts(*stored.type, array.dtype)) return "";
  return concat(" (", stored.type->name, " in the file, ", array.dtype, " in the module)");
}

/// Pairs one module's tensors with a file's, and records the outcome in `report`. It refers to the
/// stored tensors, the module and the options, which must outlive it.
class KeyMatch {
 public:
  /// Considers only those keys of the file that start with `part`.
  KeyMatch(const StoredTensors& stored, const std::string& part, const Inventory& module,
           const LoadOptions& options)
      : options_(options), keys_(best_renaming(stored, part, module, options.rename)) {
    check_transposed(module, options.transpose);
    report.removed_prefix = keys_.removed_prefix;
    std::vector<const Inventory::TensorEntry*> absent;
    for (const Inventory::TensorEntry& entry : module.tensors) {
      if (!take(entry)) absent.push_back(&entry);
    }
    for (const Inventory::TensorEntry* entry : absent) account_for(*entry);
    for (const auto& [name, entry] : keys_.by_name) {
      if (!is_skipped(name)) report.unexpected.push_back(entry->first);
    }
  }

  /// Adds the pairs to `plan`. A tensor that the module has under several names (tied weights) is
  /// filled from the first matching entry, and the plan checks that the other entries are equal.
  void add_to(LoadPlan& plan) const {
    for (const auto& [entry, state, transposes] : pairs_) {
      const StoredEntry* first = sources_.at(state->identity());
      if (first == entry) {
        plan.add(*entry, as_stored(state->array(), transposes));
        const StoredType& type = *entry->second.type;
        const bool is_finer = type.bits >= 16 && type.held_as != state->dtype();
        plan.restart_master(*state, is_finer && options_.master_weights ? entry : nullptr,
                            transposes);
      } else {
        plan.add_tied(*first, *entry, state->dtype());
      }
    }
  }

  LoadReport report;

 private:
  struct Match {
    const StoredEntry* entry;
    const Var* state;
    bool transposes;
  };

  bool is_skipped(const std::string& name) const {
    return std::ranges::any_of(options_.skip, [&](const auto& skip) { return covers(skip, name); });
  }

  /// Removes the key of `entry` from `keys_`, and reports it as loaded, skipped or mismatched.
  /// Returns false, and reports nothing, if the key is wanted and the file lacks it.
  bool take(const Inventory::TensorEntry& entry) {
    const auto found = keys_.by_name.extract(entry.name);
    if (is_skipped(entry.name)) {
      report.skipped.push_back(entry.name);
      return true;
    }
    if (found.empty()) return false;
    const bool transposes = is_transposed(entry.name, options_.transpose);
    const std::string difference =
        misfit(found.mapped()->second, as_stored(entry.handle->array(), transposes));
    if (difference.empty()) {
      report.loaded.push_back(entry.name);
      sources_.try_emplace(entry.handle->identity(), found.mapped());
      pairs_.push_back({found.mapped(), entry.handle, transposes});
    } else {
      report.mismatched.push_back(entry.name + difference);
    }
    return true;
  }

  /// Reports a key that the file lacks. This runs after every `take`, because a tied tensor may
  /// have been found under a later name.
  void account_for(const Inventory::TensorEntry& absent) {
    if (sources_.contains(absent.handle->identity())) {
      report.loaded.push_back(absent.name);  // It is tied to a tensor that was found.
    } else if (("." + absent.name).ends_with(".num_batches_tracked")) {
      report.skipped.push_back(absent.name);  // Older files lack it, and PyTorch accepts them.
    } else {
      report.missing.push_back(absent.name);
    }
  }

  const LoadOptions& options_;
  RenamedKeys keys_;
  std::vector<Match> pairs_;
  /// For each of the module's tensors, the first entry of the file that matched it.
  std::map<const Variable*, const StoredEntry*> sources_;
};

}  // namespace lockstep::detail::io
