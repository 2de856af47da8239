#pragma once

#include <cstddef>
#include <string>
#include <typeinfo>

#include "lockstep/nn/sequential.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE LayerList::LayerList(const LayerList& other) {
  for (const auto& layer : other.layers_) layers_.push_back(layer->copy());
}

LOCKSTEP_INLINE void LayerList::list(Inventory& inventory, const std::string& prefix) const {
  for (std::size_t i = 0; i < size(); ++i) {
    layers_[i]->list(inventory, prefix + std::to_string(i));
  }
}

LOCKSTEP_INLINE AnyTensor LayerList::run(AnyTensor x) const {
  for (std::size_t i = 0; i < size(); ++i) {
    // Nothing is fused under DetectAnomaly, which must name the exact layer that made a NaN.
    const bool relu_follows =
        i + 1 < size() && layers_[i + 1]->type() == typeid(nn::ReLU) && !modes().detect_anomaly &&
        !has_forward_hooks(static_cast<const nn::ReLU*>(layers_[i + 1]->address())->lockstep_state);
    const AnyTensor fused = relu_follows ? layers_[i]->run_with_relu(x) : AnyTensor();
    x = fused.defined() ? fused : layers_[i]->run(x);
    if (fused.defined()) ++i;
  }
  return x;
}

LOCKSTEP_INLINE void* LayerList::checked_address(std::size_t index,
                                                 const std::type_info& type) const {
  if (index >= size()) {
    fail("Sequential: there is no layer ", index, ", only ", size(), " in all");
  }
  if (layers_[index]->type() == type) return layers_[index]->address();
  fail("Sequential: layer ", index, ", a ", short_type_name(layers_[index]->type()),
       ", was asked for as another type; give its own, with its element type");
}

}  // namespace lockstep::detail
