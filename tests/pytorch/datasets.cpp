// Splits, samplers, and the files of NumPy.

#include "pytorch/request.hpp"

namespace peer::datasets {

struct Places {
  std::int64_t count = 0;

  std::int64_t size() const { return count; }
  std::int64_t get(std::int64_t index) const { return index; }
};

void split_sizes(Request& a) {
  std::vector<std::int64_t> sizes;
  for (const auto& part : data::random_split(Places{a.n(0)}, a.tensor<double>(1).to_vector())) {
    sizes.push_back(part.size());
  }
  a.output(tensor(sizes));
}

/// Replies with the draws of each epoch, as a row.
void weighted_draws(Request& a) {
  const Tensor<double> weights = a.tensor<double>(0).to("cpu");
  const data::WeightedRandomSampler sampler(weights, a.n(1), {.replacement = a.flag(2)});
  data::Loader loader(Places{weights.size(0)},
                      {.batch_size = a.n(1), .seed = 0, .sampler = sampler});
  std::vector<Tensor<std::int64_t>> epochs;
  while (loader.epoch() < a.n(3)) {
    for (const auto& batch : loader) epochs.push_back(batch);
  }
  a.output(stack(epochs, 0));
}

template <class T>
void add_datasets(Handlers<T>& handlers) {
  handlers["random_split_sizes"] = split_sizes;
  handlers["weighted_draws"] = weighted_draws;
  OPERATION(npz_reals, data::read_npz(a.text(0)).template get<T>(a.text(1)));
  OPERATION(npz_integers, data::read_npz(a.text(0)).template get<std::int64_t>(a.text(1)));
  OPERATION(npz_count, tensor<std::int64_t>({std::ssize(data::read_npz(a.text(0)).keys())}));
  OPERATION(mapped_rows, data::map_npy<T>(a.text(0)).read(a.n(1), a.n(2)));
  OPERATION(token_window,
            data::TokenWindows(data::map_tokens<std::uint32_t>(a.text(0)), a.n(1)).get(a.n(2)));
}

ADD_HANDLERS(add_datasets)

}  // namespace peer::datasets
