#include <cmath>
#include <memory>

#include "backend/arrays.hpp"
#include "lockstep/replica/connection.hpp"
#include "mpi/world.hpp"

namespace lockstep::test::processes::communicator {

using arrays::Index;
using arrays::Values;
using detail::Array;
using detail::View;

/// A communicator among all processes, which have different numbers of devices.
struct Ranks {
  Ranks() {
    const std::vector<std::string> counts = from_all(std::to_string(own.size()));
    for (int process = 0; process <= last_rank(); ++process) {
      if (process == rank()) first = size;
      size += std::stoll(counts[process]);
    }
  }

  /// Returns an array on each of this process's devices, which holds `values_of(global rank)`.
  template <class ValuesOf>
  std::vector<Array> place(Index count, DType dtype, const ValuesOf& values_of) const {
    std::vector<Array> placed;
    placed.reserve(own.size());
    for (const Device member : own) {
      const Index global_rank = first + std::ssize(placed);
      placed.push_back(arrays::place(values_of(global_rank), count, 1, dtype, 0, member));
    }
    return placed;
  }
  std::vector<Array> outputs(Index count, DType dtype) const {
    return place(count, dtype, [](Index) { return Values(); });
  }

  std::vector<Device> own = own_devices();
  std::unique_ptr<detail::Communicator> communicator =
      detail::connect_processes(*impl_of(ProcessGroup(world())), own, patience);
  Index first = 0;
  Index size = 0;
};

/// The process group keeps a pointer to a communicator of GPUs, so that is never destroyed.
const Ranks& ranks() {
  static const auto* const all = new Ranks;
  return *all;
}

std::vector<View> views_of(const std::vector<Array>& all) { return {all.begin(), all.end()}; }

TEST_CASE("processes all-gather blocks of any length and type") {
  const Ranks& all = ranks();
  for (const DType dtype : arrays::all_types) {
    // The longest block takes two messages.
    for (const Index count : {0, 3, dtype == DType::float64 ? 33'001 : 500}) {
      INFO(count, " of ", dtype);
      const auto block_of = [&](Index global_rank) {
        Values values = arrays::sample(count, dtype, global_rank);
        if (count > 0) values[0] = -0.0;
        return values;
      };
      const std::vector<Array> inputs = all.place(count, dtype, block_of);
      const std::vector<Array> outputs = all.outputs(all.size * count, dtype);
      all.communicator->all_gather(views_of(outputs), views_of(inputs), patience);
      Values expected;
      for (Index global_rank = 0; global_rank < all.size; ++global_rank) {
        for (const double value : block_of(global_rank)) expected.push_back(value);
      }
      for (const Array& output : outputs) {
        arrays::check_equal(output, expected);
        if (count > 0 && detail::is_floating(dtype)) CHECK(std::signbit(arrays::read(output)[0]));
      }
    }
  }
}

TEST_CASE("processes reduce-scatter, and on the CPU get the bits of an all-reduce") {
  const Ranks& all = ranks();
  for (const DType dtype :
       {DType::float32, DType::float64, DType::bfloat16, DType::float16, DType::int64}) {
    // These are summed in rank order, round the ring, and round the ring in two pieces.
    for (const Index count : {0, 3, dtype == DType::float64 ? 23'003 : 3001}) {
      INFO(count, " of ", dtype);
      const Index whole = all.size * count;
      const auto terms_of = [&](Index global_rank) {
        return arrays::sample(whole, dtype, global_rank);
      };
      const std::vector<Array> inputs = all.place(whole, dtype, terms_of);
      const std::vector<Array> outputs = all.outputs(count, dtype);
      all.communicator->reduce_scatter(views_of(outputs), views_of(inputs), patience);
      Values sums(whole);
      for (Index global_rank = 0; global_rank < all.size; ++global_rank) {
        const Values terms = terms_of(global_rank);
        for (Index i = 0; i < whole; ++i) sums[i] += terms[i];
      }
      all.communicator->all_reduce(views_of(inputs), detail::Overlap::no, patience);
      const Values reduced = arrays::read(inputs.front());
      for (Index i = 0; i < std::ssize(outputs); ++i) {
        const auto own_block = [&](const Values& values) {
          const auto start = values.begin() + (all.first + i) * count;
          return Values(start, start + count);
        };
        arrays::check_close(outputs[i], own_block(sums), 2 * static_cast<double>(all.size));
        if (device().is_cpu()) arrays::check_equal(outputs[i], own_block(reduced));
      }
    }
  }
}

}  // namespace lockstep::test::processes::communicator
