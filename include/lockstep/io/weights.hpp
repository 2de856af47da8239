#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "lockstep/io/load_options.hpp"
#include "lockstep/io/path.hpp"
#include "lockstep/nn/inventory.hpp"

// Saves and loads a module's parameters and buffers, in a file with PyTorch's keys and shapes.
//
// Every weights file and checkpoint is in the safetensors format: a length, a JSON header
// (header.hpp) and the tensors' bytes. This header, checkpoint.hpp and safetensors.hpp are the
// public ways in. A checkpoint adds a format version and checksums to the metadata (seal.hpp).
//
// Saving collects arrays in a `TensorWriter` (writer.hpp), which moves them through host memory in
// pieces (staging.hpp) and replaces the file atomically (replace_file.hpp). Loading parses the
// header (open.hpp), pairs the file's keys with the module's (match.hpp), and lists the copies in a
// `LoadPlan` (load_plan.hpp). The plan checks all values (reader.hpp) before it writes any, so a
// refused file changes nothing. With a process group, `CollectiveIo` (collective_io.hpp) makes all
// processes succeed or fail together.
namespace lockstep {

/// The options of `save`.
struct SaveOptions {
  /// Whether to write only the parameters that require a gradient, such as an adapter's.
  bool trainable_only = false;
  /// Whether to write tied weights only under their first name. `load` fills all names from one.
  bool tied_once = false;
  /// Matrices to write transposed, by the ends of the module's names: "c_fc.weight".
  std::vector<std::string> transpose{};
};

namespace detail::io {

/// These two do the work of `save` and `load`, without the module's type.
void save_module(const std::string& path, const Inventory& module, const SaveOptions& options);
LoadReport load_module(const std::string& path, const Inventory& module, const LoadOptions& options,
                       bool is_average);

/// A type that holds a module and returns it from `module()`, as `DataParallel` does.
template <class M>
concept Wrapper = requires(const M& wrapper) {
  requires Module<std::remove_cvref_t<decltype(wrapper.module())>>;
};

/// Lists the tensors to save or load. A wrapper has the same keys as its module, so a file fits the
/// module whether or not it is wrapped.
template <class M>
Inventory saved_inventory(const M& module) {
  if constexpr (Module<M>) {
    Inventory inventory = inventory_of(module);
    inventory.warn_of_broken_ties();
    return inventory;
  } else {
    static_assert(Wrapper<M>,
                  "lockstep: save and load take a struct with LOCKSTEP_MODULE, or a DataParallel; "
                  "use save_checkpoint for an optimizer, and write_safetensors for plain tensors");
    return inventory_of(module.module());
  }
}

}  // namespace detail::io

/// Writes a module, bare or wrapped, as safetensors. Even after a crash, `path` holds either the
/// whole old file or the whole new one. With a process group, every process must call this, and
/// process 0 writes.
template <class M>
void save(const Path& path, const M& module, const SaveOptions& options = {}) {
  detail::io::save_module(path.str(), detail::io::saved_inventory(module), options);
}

/// Fills a module, bare or wrapped, in place. `path` is a safetensors file, the `.index.json` of a
/// sharded one, or a checkpoint that holds one module. If the file is refused, the module is
/// unchanged. See docs/checkpoints.md#loading-weights.
/// ```cpp
/// std::cout << ls::load("pretrained.safetensors", net, {.skip = {"head"}}) << '\n';
/// ```
template <class M>
LoadReport load(const Path& path, M& module, const LoadOptions& options = {}) {
  constexpr bool is_average = !Module<M> && requires { module.n_averaged(); };
  return detail::io::load_module(path.str(), detail::io::saved_inventory(module), options,
                                 is_average);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/io/weights-inl.hpp"
#endif
