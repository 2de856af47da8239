#pragma once

#include "pytorch/request.hpp"

// The arguments' positions are those of the layer's table in Python.
#define LAYER(name, ...) \
  handlers[#name] = [](Typed<T>& a) { a.output(prepared(a, __VA_ARGS__)(a.x("x"))); }

namespace peer {

/// With PyTorch's weights and mode. Its gradients and buffers will join the reply.
template <class M>
M prepared(Request& a, M module) {
  module.to(test::device()).train(a.flag("training"));
  load(a.text("weights"), module);
  for (const auto& [name, parameter] : module.named_parameters()) {
    a.track("grad." + name, parameter);
  }
  for (const auto& [name, buffer] : module.named_buffers()) a.reply("buffer." + name, buffer);
  return module;
}

}  // namespace peer
