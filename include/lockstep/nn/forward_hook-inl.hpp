#pragma once

#include <functional>
#include <memory>
#include <typeinfo>
#include <utility>
#include <vector>

#include "lockstep/nn/forward_hook.hpp"
#include "lockstep/replica/replay.hpp"

namespace lockstep::detail {

struct HookEntry {
  const std::type_info* module_type;
  const std::type_info* output_type;
  const Replica* replica;  ///< The one in which the hook was made, or null. It is only compared.
  std::function<void(const void*)> call;
};

/// What `ModuleState::hooks` points to. Copies of a module share the list, so it is replaced and
/// never changed. An entry expires with its `ForwardHook`.
using HookList = std::vector<std::weak_ptr<HookEntry>>;

inline std::vector<std::shared_ptr<HookEntry>> living_hooks(const ModuleState& state) {
  std::vector<std::shared_ptr<HookEntry>> living;
  if (state.hooks == nullptr) return living;
  for (const std::weak_ptr<HookEntry>& entry : *static_cast<const HookList*>(state.hooks.get())) {
    if (std::shared_ptr<HookEntry> hook = entry.lock()) living.push_back(std::move(hook));
  }
  return living;
}

LOCKSTEP_INLINE std::shared_ptr<void> add_forward_hook(const ModuleState& state,
                                                       const std::type_info& module,
                                                       const std::type_info& output,
                                                       std::function<void(const void*)> call) {
  std::vector<std::shared_ptr<HookEntry>> all = living_hooks(state);
  all.push_back(
      std::make_shared<HookEntry>(HookEntry{&module, &output, context().replica, std::move(call)}));
  state.hooks = std::make_shared<HookList>(all.begin(), all.end());
  return all.back();
}

LOCKSTEP_INLINE bool has_forward_hooks(const ModuleState& state) {
  // A rerun must fuse the same layers as the first run, although the hook may have ended.
  return replayed_flag(!living_hooks(state).empty());
}

LOCKSTEP_INLINE void run_forward_hooks(const ModuleState& state, const std::type_info& type,
                                       const void* output) {
  // The hooks have seen the first run of a block that backward computes again.
  if (state.hooks == nullptr || is_recomputing()) return;
  const Scoped<Replay*> unlogged(context().replay, nullptr);
  const auto name = [](const std::type_info& of) {
    return of == typeid(AnyTensor) ? "a tensor" : "a " + short_type_name(of);
  };
  for (const std::shared_ptr<HookEntry>& hook : living_hooks(state)) {
    if (hook->replica != context().replica) {
      fail("ForwardHook: the hook on a ", short_type_name(*hook->module_type), " was made outside ",
           "this call of the wrapper, and would see only some of the batch; make it inside run(), ",
           "on the replica's own module");
    }
    if (*hook->output_type != type) {
      fail("ForwardHook: the function takes ", name(*hook->output_type), ", but the ",
           short_type_name(*hook->module_type), " returns ", name(type),
           "; give its parameter exactly the type that forward returns");
    }
    hook->call(output);
  }
}

}  // namespace lockstep::detail
