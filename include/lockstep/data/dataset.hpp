#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep {
namespace detail {

template <class D>
concept HasGet = requires(D& dataset, std::int64_t index) { dataset.get(index); };

template <class D>
concept HasSubscript = requires(D& dataset, std::int64_t index) { dataset[index]; };

}  // namespace detail

namespace data {

/// Anything with `size()`, and with `get(i)` or `operator[]` to read a sample. A loader's workers
/// read samples from several threads at once.
template <class D>
concept Dataset = (detail::HasGet<D> || detail::HasSubscript<D>) && requires(D& dataset) {
  { dataset.size() } -> std::convertible_to<std::int64_t>;
};

}  // namespace data

namespace detail {

template <data::Dataset D>
auto sample_at(D& dataset, std::int64_t index) {
  if constexpr (HasGet<D>) {
    return dataset.get(index);
  } else {
    return dataset[index];
  }
}

template <class D>
using SampleOf = decltype(sample_at(std::declval<D&>(), 0));

template <class D, class Sample>
concept Collates =
    requires(D& dataset, std::vector<Sample> all) { dataset.collate(std::move(all)); };

/// Returns the hash by which a data set says which samples it has, or 0 if it does not say.
template <class D>
std::uint64_t fingerprint_of(D& dataset) {
  if constexpr (requires { dataset.dataset_fingerprint(); }) {
    return dataset.dataset_fingerprint();
  } else {
    return 0;
  }
}

/// Returns a `shared_ptr` that points to `dataset` and does not own it.
template <class D>
std::shared_ptr<D> borrowed(D& dataset) {
  return {std::shared_ptr<void>(), std::addressof(dataset)};
}

/// Returns the pointer through which a loader holds its data set. The data set is moved or copied,
/// unless it comes in `std::ref` or a `std::shared_ptr`, or is an lvalue that cannot be copied.
/// Those are used in place.
template <class Source>
auto share_dataset(Source&& source) {
  using Plain = std::remove_cvref_t<Source>;
  if constexpr (requires { typename Plain::weak_type; }) {
    return Plain(std::forward<Source>(source));
  } else if constexpr (!std::same_as<std::unwrap_reference_t<Plain>, Plain>) {
    return borrowed(source.get());
  } else if constexpr (std::is_lvalue_reference_v<Source> && !std::copy_constructible<Plain>) {
    return borrowed(source);
  } else {
    return std::make_shared<Plain>(std::forward<Source>(source));
  }
}

template <class Source>
using DatasetOf = typename decltype(share_dataset(std::declval<Source>()))::element_type;

}  // namespace detail
}  // namespace lockstep
