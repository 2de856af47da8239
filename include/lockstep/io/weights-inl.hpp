#pragma once

#include <set>
#include <string>
#include <utility>

#include "lockstep/io/collective_io.hpp"
#include "lockstep/io/match.hpp"
#include "lockstep/io/weights.hpp"
#include "lockstep/io/writer.hpp"

namespace lockstep::detail::io {

/// Returns the prefix of the module's keys in a file. A weights file has none. In a checkpoint it
/// is the label of the only module, and a checkpoint with several modules is refused. So is one
/// whose `AveragedModel` must be what is meant.
inline std::string module_prefix(const Header& header, bool fills_average) {
  std::string prefix;
  if (!is_checkpoint(header)) return prefix;
  std::string average;
  for (const auto& [label, kind] : header.metadata.under(part_key)) {
    if (kind == "AveragedModel") average = label;
    if (kind != "module") continue;
    if (!prefix.empty()) {
      fail<CheckpointError>("this checkpoint holds several modules; choose one with ",
                            "load_checkpoint(path, named(\"", label, "\", module))");
    }
    prefix = label + ".";
  }
  if (!average.empty() && (fills_average || prefix.empty())) {
    fail<CheckpointError>("this checkpoint holds an average of the weights; read it into an ",
                          "AveragedModel with load_checkpoint(path, named(\"", average,
                          "\", average))");
  }
  return prefix;
}

inline void write_module(const std::string& path, const Inventory& module,
                         const SaveOptions& options) {
  check_transposed(module, options.transpose);
  TensorWriter writer;
  std::set<const Variable*> written;
  for (const auto& [name, handle] : module.tensors) {
    if (options.trainable_only && !handle->requires_grad()) continue;
    if (!written.insert(handle->identity()).second && options.tied_once) continue;
    writer.add(name, as_stored(handle->array(), is_transposed(name, options.transpose)));
  }
  if (options.trainable_only && written.empty()) {
    fail<CheckpointError>(".trainable_only leaves none of the module's ", module.tensors.size(),
                          " tensors; save before freezing them, or leave the option out");
  }
  writer.write(path, false);
}

LOCKSTEP_INLINE void save_module(const std::string& path, const Inventory& module,
                                 const SaveOptions& options) {
  refuse_inside_replica("save", "call it outside run()");
  naming_file("save", path, [&] {
    CollectiveIo collective("save");
    collective.include(module);
    collective.write([&] { write_module(path, module, options); });
  });
}

/// Does one process's part of `load`. Every check comes before `accept`, where the processes agree
/// that all of them can use the file, and only then does the plan write to the module.
inline LoadReport read_module(const std::string& path, const Inventory& module,
                              const LoadOptions& options, bool is_average,
                              const CollectiveIo& collective) {
  const Header header = open_tensors(path);
  KeyMatch match(header.tensors, module_prefix(header, is_average), module, options);
  const std::string problems = match.report.problems();
  if (match.report.loaded.empty() && !(module.tensors.empty() && header.tensors.empty())) {
    fail<CheckpointError>("none of its ", header.tensors.size(), " tensors matches the module",
                          problems, "; check that it is this model's file, or use .rename");
  }
  if (options.strict && !problems.empty()) {
    fail<CheckpointError>(
        "it does not fit the module", problems,
        "; use .skip, .rename or .transpose, or load what fits with {.strict = false}");
  }
  LoadPlan plan;
  match.add_to(plan);
  plan.check();
  collective.accept(header);
  plan.run();
  return std::move(match.report);
}

LOCKSTEP_INLINE LoadReport load_module(const std::string& path, const Inventory& module,
                                       const LoadOptions& options, bool is_average) {
  refuse_inside_replica("load", "call it outside run(), where it reaches every replica");
  LoadReport report;
  naming_file("load", path, [&] {
    CollectiveIo collective("load");
    collective.include(module);
    collective.read([&] { report = read_module(path, module, options, is_average, collective); });
  });
  return report;
}

}  // namespace lockstep::detail::io
