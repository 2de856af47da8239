#include <atomic>
#include <memory>
#include <string>

#include "lockstep/replica/parallel_apply.hpp"
#include "support/values.hpp"

namespace lockstep::test::rendezvous {

using detail::CollectiveFingerprint;
using detail::RendezvousKind;

struct Outcome {
  std::atomic<int> throws = 0;
  int sum = 0;  ///< The sum of the offers, if the action ran.
};

/// Brings two replicas to a rendezvous. They offer 1 and 2.
void bring_together(const CollectiveFingerprint& first, const CollectiveFingerprint& second,
                    Outcome& outcome) {
  const detail::ActiveRanks active = all_ranks(detail::mesh_for(replicas(2)), Seconds(60));
  const auto add = [&](detail::Offers<int> offers) { outcome.sum += *offers[0] + *offers[1]; };
  std::make_shared<detail::ParallelApply>(active, detail::Phase::backward)
      ->run([&](detail::Replica& replica) {
        const int rank = replica.local_rank;
        int offer = rank + 1;
        try {
          replica.apply->rendezvous(rank, rank == 0 ? first : second, offer, add);
        } catch (...) {
          ++outcome.throws;
          throw;
        }
      });
}

TEST_CASE("any two kinds of rendezvous throw on both threads, and the error names both") {
  constexpr int kinds = static_cast<int>(RendezvousKind::leaving) + 1;
  for (int pair = 0; pair < kinds * kinds; ++pair) {
    const auto first = static_cast<RendezvousKind>(pair / kinds);
    const auto second = static_cast<RendezvousKind>(pair % kinds);
    Outcome outcome;
    const auto run = [&] { bring_together({first}, {second}, outcome); };
    if (first == second) {
      run();
    } else {
      CHECK(std::string(name_of(first)) != name_of(second));
      check_error<ReplicaError>(run, {detail::concat("reached ", name_of(first), ", but"),
                                      detail::concat("reached ", name_of(second), ";")});
    }
    CHECK(outcome.throws == (first == second ? 0 : 2));
    CHECK(outcome.sum == (first == second ? 3 : 0));
  }
}

TEST_CASE("a rendezvous compares the kind, the detail and the buffer's shape separately") {
  const detail::Array two = detail::empty_array(2, DType::float32, device());
  const detail::Array three = detail::empty_array(3, DType::float32, device());
  const CollectiveFingerprint usual{RendezvousKind::all_reduce, "batch_sum", &two};
  Outcome outcome;
  const auto check_refused = [&](const CollectiveFingerprint& other, const char* phrase) {
    check_error([&] { bring_together(usual, other, outcome); }, {"disagree", phrase});
  };
  check_refused({RendezvousKind::all_gather, "batch_sum", &two}, "batch_sum");
  check_refused({RendezvousKind::all_reduce, "batch_mean", &two}, "batch_mean");
  check_refused({RendezvousKind::all_reduce, "batch_sum", &three}, "[3]");
  CHECK(outcome.sum == 0);
}

}  // namespace lockstep::test::rendezvous
