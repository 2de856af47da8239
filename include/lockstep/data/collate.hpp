#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/data/stacking.hpp"
#include "lockstep/parallel/batch.hpp"

// Joins samples into a batch. `collate_column` chooses by the samples' type, and recurses into the
// members of tuples and structs until it reaches tensors, numbers or strings.
namespace lockstep {
namespace detail {

/// Pointers to the same member of every sample, in the batch's order.
template <class Member>
using Column = std::vector<const Member*>;

template <class Sample, class Pick>
auto column_of(const Column<Sample>& samples, const Pick& pick) {
  Column<std::remove_cvref_t<decltype(pick(*samples.front()))>> column;
  column.reserve(samples.size());
  for (const Sample* sample : samples) column.push_back(&pick(*sample));
  return column;
}

template <class T>
concept SampleNumber = Element<T> || std::integral<T>;

/// Stands in for `std::ranges::range_value_t`, whose header is slow to compile.
template <class Range>
using ValueIn = std::iter_value_t<decltype(std::ranges::begin(std::declval<Range&>()))>;

template <class T>
concept SampleNumbers =
    SampleNumber<ValueIn<T>> && requires(T& range) { std::ranges::size(range); };

/// Integers that a tensor cannot hold as they are become `std::int64_t`.
template <SampleNumber T>
using BatchElement = std::conditional_t<Element<T>, T, std::int64_t>;

template <class Sample>
auto collate_column(const Column<Sample>& samples, const Stacker& stacker);

template <class Number>
auto collate_numbers(const Column<Number>& samples, const Stacker& stacker) {
  using T = BatchElement<Number>;
  const Array batch = stacker.empty_batch({}, dtype_of<T>, Device());
  for (std::int64_t row = 0; row < stacker.rows(); ++row) {
    batch.as<T>()[row] = static_cast<T>(*samples[row]);
  }
  return typed<T>(Var(batch));
}

template <class Numbers>
auto collate_ranges(const Column<Numbers>& samples, const Stacker& stacker) {
  using T = BatchElement<ValueIn<Numbers>>;
  const std::int64_t length = std::ranges::ssize(*samples.front());
  const Array batch = stacker.empty_batch(length, dtype_of<T>, Device());
  for (std::int64_t row = 0; row < stacker.rows(); ++row) {
    stacker.check_shape(row, std::ranges::ssize(*samples[row]), length);
    std::copy(samples[row]->begin(), samples[row]->end(), batch.as<T>() + row * length);
  }
  return typed<T>(Var(batch));
}

template <class Tuple, std::size_t... Index>
auto collate_tuples(const Column<Tuple>& samples, const Stacker& stacker,
                    std::index_sequence<Index...> /*members*/) {
  return std::tuple{collate_column(
      column_of(samples, [](const Tuple& tuple) -> const auto& { return std::get<Index>(tuple); }),
      stacker)...};
}

/// Fills one member of a batch struct. The member has the same type in the batch as in a sample, so
/// only tensors, vectors and nested batch structs can hold a value for each row. Any other member
/// must be equal in all samples.
template <class Member>
void collate_member(Member& member, const std::string& name, const Column<Member>& samples,
                    const Stacker& stacker) {
  if constexpr (TensorLike<Member> || BatchStruct<Member>) {
    member = collate_column(samples, stacker);
  } else if constexpr (SampleVector<Member>) {
    member.clear();
    for (std::int64_t row = 0; row < stacker.rows(); ++row) {
      member.insert(member.end(), samples[row]->begin(), samples[row]->end());
    }
  } else {
    static_assert(std::equality_comparable<Member>,
                  "lockstep: a member of these samples cannot be joined into a batch; make it a "
                  "tensor or a vector, or give the data set a member collate(samples)");
    for (const Member* other : samples) {
      if (*other == member) continue;
      fail("Loader: the samples differ in ", name, ", of which their batch can hold only one; ",
           "make that member a tensor, or a vector of one element");
    }
  }
}

template <class Struct>
Struct collate_structs(const Column<Struct>& samples, const Stacker& stacker) {
  // This lists the addresses of the first sample's members, then the second's, and so on.
  std::vector<const void*> members;
  for (const Struct* sample : samples) {
    visit_members(*const_cast<Struct*>(sample),
                  [&](const std::string&, const auto& member) { members.push_back(&member); });
  }
  Struct batch = *samples.front();
  std::size_t position = 0;
  visit_members(batch, [&]<class Member>(const std::string& name, Member& member) {
    Column<Member> column;
    for (std::size_t i = position++; i < members.size(); i += members.size() / samples.size()) {
      column.push_back(static_cast<const Member*>(members[i]));
    }
    collate_member(member, name, column, stacker);
  });
  return batch;
}

template <class Sample>
auto collate_column(const Column<Sample>& samples, const Stacker& stacker) {
  if constexpr (TensorLike<Sample>) {
    return typed<typename Sample::value_type>(stacker.stack(column_of(samples, var)));
  } else if constexpr (BatchStruct<Sample>) {
    return collate_structs(samples, stacker);
  } else if constexpr (SampleNumber<Sample>) {
    return collate_numbers(samples, stacker);
  } else if constexpr (std::convertible_to<Sample, std::string_view>) {
    std::vector<std::string> texts(stacker.rows());
    for (std::size_t row = 0; row < texts.size(); ++row) texts[row] = *samples[row];
    return texts;
  } else if constexpr (SampleNumbers<Sample>) {
    return collate_ranges(samples, stacker);
  } else if constexpr (is_instance<Sample, std::pair>) {
    auto [first, second] = collate_tuples(samples, stacker, std::make_index_sequence<2>());
    return std::pair(std::move(first), std::move(second));
  } else if constexpr (requires { std::tuple_size<Sample>::value; }) {
    return collate_tuples(samples, stacker, std::make_index_sequence<std::tuple_size_v<Sample>>());
  } else {
    static_assert(sizeof(Sample) == 0,
                  "lockstep: these samples cannot be joined into a batch; return tensors, numbers, "
                  "strings, or tuples or LOCKSTEP_BATCH structs of them, or give the data set a "
                  "member collate(samples)");
  }
}

template <class Sample>
auto collate_samples(const std::vector<Sample>& samples, const Stacker& stacker) {
  Column<Sample> column;
  column.reserve(samples.size());
  for (const Sample& sample : samples) column.push_back(&sample);
  return collate_column(column, stacker);
}

}  // namespace detail

namespace data {

/// Joins samples into a batch, as a loader does by default. Tensors, numbers and vectors of numbers
/// gain a first dimension, strings become a vector, and tuples, pairs and `LOCKSTEP_BATCH` structs
/// are joined member by member.
template <class Sample>
auto collate(const std::vector<Sample>& samples) {
  if (samples.empty()) detail::fail("collate: there are no samples, so the shapes are unknown");
  std::vector<std::int64_t> indices(samples.size());
  std::iota(indices.begin(), indices.end(), 0);
  return detail::collate_samples(samples, {.indices = indices});
}

}  // namespace data
}  // namespace lockstep
