#pragma once

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "lockstep/autograd/undo.hpp"
#include "lockstep/core/config.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void keep_earliest(UndoList& undos) {
  std::sort(undos.begin(), undos.end(),
            [](const auto& a, const auto& b) { return a->sequence_nr < b->sequence_nr; });
  std::set<std::shared_ptr<const void>> seen;
  UndoList earliest;
  for (const std::shared_ptr<const Undo>& undo : undos) {
    const std::shared_ptr<const void> target = undo->target.lock();
    if (target != nullptr && seen.insert(target).second) earliest.push_back(undo);
  }
  undos = std::move(earliest);
}

}  // namespace lockstep::detail
