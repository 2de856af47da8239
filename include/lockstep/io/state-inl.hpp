#pragma once

#include <string>
#include <utility>

#include "lockstep/io/state.hpp"

namespace lockstep {

LOCKSTEP_INLINE State& State::set(std::string name, std::string text) {
  values_.insert_or_assign(std::move(name), std::move(text));
  return *this;
}

LOCKSTEP_INLINE const std::string& State::at(const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) {
    detail::fail<CheckpointError>("no value '", name,
                                  "' was saved; load the parts that were saved, in their order");
  }
  return found->second;
}

LOCKSTEP_INLINE State State::under(const std::string& prefix) const {
  State part;
  for (auto i = values_.lower_bound(prefix); i != end() && i->first.starts_with(prefix); ++i) {
    part.set(i->first.substr(prefix.size()), i->second);
  }
  return part;
}

}  // namespace lockstep
