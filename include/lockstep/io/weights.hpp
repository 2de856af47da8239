#pragma once

#include <string>
#include <type_traits>

#include "lockstep/io/load_options.hpp"
#include "lockstep/io/path.hpp"
#include "lockstep/nn/inventory.hpp"

// A module's parameters and buffers, in a file with PyTorch's keys and shapes.
namespace lockstep {
namespace detail::io {

void save_module(const std::string& path, const Inventory& module);
LoadReport load_module(const std::string& path, const Inventory& module,
                       const LoadOptions& options);

template <class M>
concept Wrapper = requires(const M& wrapper) {
  requires Module<std::remove_cvref_t<decltype(wrapper.module())>>;
};

/// A wrapper has its module's keys.
template <class M>
Inventory saved_inventory(const M& module) {
  if constexpr (Module<M>) {
    return inventory_of(module);
  } else {
    static_assert(Wrapper<M>,
                  "lockstep: save and load take a struct with LOCKSTEP_MODULE, or a DataParallel; "
                  "use save_checkpoint for an optimizer, and write_safetensors for plain tensors");
    return inventory_of(module.module());
  }
}

}  // namespace detail::io

/// Writes a module, bare or wrapped, as safetensors. Whatever happens, `path` holds the old file or
/// the new one, whole. With a group, every process calls it and the first one writes.
template <class M>
void save(const Path& path, const M& module) {
  detail::io::save_module(path.str(), detail::io::saved_inventory(module));
}

/// Fills a module, bare or wrapped, in place: from a safetensors file, the `.index.json` of a
/// sharded one, or a checkpoint of one module. A file that is refused leaves it unchanged.
template <class M>
LoadReport load(const Path& path, M& module, const LoadOptions& options = {}) {
  return detail::io::load_module(path.str(), detail::io::saved_inventory(module), options);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/io/weights-inl.hpp"
#endif
