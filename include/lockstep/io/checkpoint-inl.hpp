#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/collective_io.hpp"
#include "lockstep/io/optimizer_load.hpp"
#include "lockstep/io/optimizer_save.hpp"
#include "lockstep/io/random_state.hpp"
#include "lockstep/replica/generator.hpp"

namespace lockstep::detail::io {

/// Checks the user's labels, and makes the others unique by numbering them: "model", "model2"...
inline void assign_labels(std::vector<Part>& parts) {
  State taken;
  for (const Part& part : parts) {
    if (!part.is_named) continue;
    const std::string& label = part.label;
    if (label.empty() || label.find('.') != std::string::npos || label == "lockstep" ||
        label == "format") {
      fail<CheckpointError>("'", label, "' cannot label a part; choose a label with no dot, other ",
                            "than 'lockstep' and 'format'");
    }
    if (taken.contains(label)) {
      fail<CheckpointError>("two parts have the label '", label, "'; give each its own");
    }
    taken.set(label, "");
  }
  for (Part& part : parts) {
    if (part.is_named) continue;
    const std::string stem = part.label;
    for (int n = 2; taken.contains(part.label); ++n) part.label = stem + std::to_string(n);
    taken.set(part.label, "");
  }
}

inline TensorKeys tensor_keys(const std::vector<Part>& parts) {
  TensorKeys keys;
  for (const Part& part : parts) {
    for (const auto& entry : part.tensors.tensors) {
      keys.try_emplace(entry.handle->identity(), part.label + "." + entry.name);
    }
  }
  return keys;
}

/// Takes the values of the parts that live in the metadata, for a later `store`. Every process does
/// so, since a `state_dict` may combine the values of all, as that of a `MeanMetric` does.
inline void take_values(std::vector<Part>& parts) {
  for (Part& part : parts) {
    if (!part.store) continue;
    State values;
    part.store(values, "");
    part.store = [values](State& metadata, const std::string& key) {
      for (const auto& [name, text] : values) metadata.set(key + name, text);
    };
  }
}

inline CollectiveIo collective_io_for(const char* operation, const std::vector<Part>& parts) {
  CollectiveIo collective(operation);
  for (const Part& part : parts) collective.include(part.tensors);
  return collective;
}

inline void write_parts(const std::string& path, std::vector<Part>& parts, GatheredState& gathered,
                        const std::vector<RandomState>& random) {
  assign_labels(parts);
  const TensorKeys keys = tensor_keys(parts);
  TensorWriter writer;
  State& metadata = writer.metadata();
  for (const Part& part : parts) {
    metadata.set(part_key + part.label, part.kind);
    for (const auto& entry : part.tensors.tensors) {
      writer.add(part.label + "." + entry.name, entry.handle->array());
    }
    if (part.optimizer != nullptr)
      save_optimizer(writer, part.label, *part.optimizer, keys, gathered);
    if (part.store) part.store(metadata, part.label);
  }
  store_random_states(metadata, random);
  writer.write(path, true);
}

LOCKSTEP_INLINE void save_parts(const std::string& path, std::vector<Part> parts) {
  refuse_inside_replica("save_checkpoint", "call it outside run()");
  naming_file("save_checkpoint", path, [&] {
    GatheredState gathered;
    std::vector<RandomState> random;
    CollectiveIo collective = collective_io_for("save_checkpoint", parts);
    const auto gather = [&] {
      take_values(parts);
      random = collective.all_states(random_state());
      for (const Part& part : parts) {
        if (part.optimizer != nullptr) gather_state(*part.optimizer, collective, gathered);
      }
    };
    collective.write([&] { write_parts(path, parts, gathered, random); }, gather);
  });
}

/// Throws unless the file has each part, under the same label and of the same kind.
inline void check_kinds(const Header& header, const std::vector<Part>& parts) {
  if (!is_checkpoint(header)) {
    fail<CheckpointError>("it holds only weights, and is not a checkpoint; read it with load");
  }
  const State kinds = header.metadata.under(part_key);
  for (const Part& part : parts) {
    if (kinds.contains(part.label) && kinds.at(part.label) == part.kind) continue;
    std::string held;
    for (const auto& [label, kind] : kinds) {
      held += concat(held.empty() ? "" : ", ", "'", label, "' (", kind, ")");
    }
    fail<CheckpointError>("it has no part '", part.label, "' (", part.kind, "), but ",
                          held.empty() ? "none" : held, "; pass what was saved, or some of it");
  }
}

inline void plan_tensors(const Header& header, const Part& part, LoadPlan& plan) {
  const LoadOptions exact;
  const KeyMatch match(header.tensors, part.label + ".", part.tensors, exact);
  if (const std::string problems = match.report.problems(); !problems.empty()) {
    fail<CheckpointError>("its part '", part.label, "' does not fit", problems,
                          "; build the model as it was saved, or take what fits with load");
  }
  match.add_to(plan);
}

/// Restores the parts that live in the metadata, and then runs the plan, which writes the tensors.
/// If anything throws, or another process refuses the file, those parts get their old values back.
inline void restore_parts(const Header& header, const std::vector<Part>& parts,
                          const LoadPlan& plan, const CollectiveIo& collective) {
  State before;
  for (const Part& part : parts) {
    if (part.store) part.store(before, part.label);
  }
  std::size_t reached = 0;
  try {
    while (reached < parts.size()) {
      const Part& part = parts[reached++];
      if (part.restore) part.restore(header.metadata, part.label);
    }
    collective.accept(header);
    plan.run();
  } catch (...) {
    for (std::size_t i = 0; i < reached; ++i) {
      if (parts[i].restore) parts[i].restore(before, parts[i].label);
    }
    throw;
  }
}

/// Does one process's part of `load_checkpoint`. The tensors are checked before anything changes.
inline void read_parts(const std::string& path, std::vector<Part>& parts,
                       const CollectiveIo& collective) {
  const std::vector<RandomState> present = collective.all_states(random_state());
  assign_labels(parts);
  const Header header = open_tensors(path);
  check_kinds(header, parts);
  const RandomState random = resumed_random_state(header.metadata, collective.rank(), present);
  LoadPlan plan;
  for (const Part& part : parts) {
    if (part.kind == "module" || part.kind == "tensor" || part.kind == "AveragedModel")
      plan_tensors(header, part, plan);
  }
  const TensorKeys keys = tensor_keys(parts);
  std::vector<OptimizerLoad> optimizers;
  for (const Part& part : parts) {
    if (part.optimizer == nullptr) continue;
    optimizers.emplace_back(header, part.label, *part.optimizer, keys, plan);
  }
  plan.check();
  restore_parts(header, parts, plan, collective);
  for (OptimizerLoad& optimizer : optimizers) optimizer.commit();
  set_random_state(random);
}

LOCKSTEP_INLINE void load_parts(const std::string& path, std::vector<Part> parts) {
  refuse_inside_replica("load_checkpoint", "call it outside run()");
  naming_file("load_checkpoint", path, [&] {
    const CollectiveIo collective = collective_io_for("load_checkpoint", parts);
    collective.read([&] { read_parts(path, parts, collective); });
  });
}

}  // namespace lockstep::detail::io
