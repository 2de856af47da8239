#include "pytorch/request.hpp"

// The arguments' positions, and the words for indices and writes, are those of test_indexing.py.
namespace peer {

/// Reads the indices in argument 1. Their tensors are the arguments from `next` on.
inline std::vector<indexing::TensorIndex> indices_in(Request& a, int next) {
  std::vector<indexing::TensorIndex> indices;
  std::istringstream words(a.text(1));
  const auto bound = [&]() -> std::optional<std::int64_t> {
    std::string word;
    words >> word;
    if (word == "None") return std::nullopt;
    return std::stoll(word);
  };
  for (std::string kind; words >> kind;) {
    if (kind == "integer") indices.emplace_back(*bound());
    if (kind == "bool") indices.emplace_back(*bound() != 0);
    if (kind == "slice") indices.emplace_back(indexing::Slice{bound(), bound(), bound()});
    if (kind == "none") indices.emplace_back(indexing::None);
    if (kind == "ellipsis") indices.emplace_back(indexing::Ellipsis);
    if (kind == "indices") indices.emplace_back(a.indices(next++));
    if (kind == "mask") indices.emplace_back(a.mask(next++));
  }
  return indices;
}

/// Runs the steps in argument 1 on a copy of argument 0, and returns it with all its views.
template <class T>
std::vector<Tensor<T>> after_writes(Typed<T>& a) {
  std::vector<Tensor<T>> all{a.x().clone()};
  const Tensor<T> weight = a.x(2);
  std::istringstream words(a.text(1));
  std::string step;
  for (std::size_t i = 0, j = 0; words >> step >> i >> j;) {
    const Tensor<T> x = all[i];
    const Tensor<T> value = sin(mean(all[j])) * weight + 2;
    if (step == "transpose") all.push_back(transpose(x, 0, -1));
    if (step == "last") all.push_back(x.index({-1, indexing::None}));
    if (step == "even") all.push_back(x[indexing::Slice(0, {}, 2)]);
    if (step == "copy_") x.copy_(value);
    if (step == "add_") x.add_(value);
    if (step == "sub_") x.sub_(value);
    if (step == "mul_") x.mul_(value);
    if (step == "div_") x.div_(value);
    if (step == "zero_") x.zero_();
  }
  return all;
}

template <class T>
void add_indexing(Handlers<T>& handlers) {
  OPERATION(index, a.x().index(indices_in(a, 2)));
  OPERATION(index_put, a.x().clone().index_put_(indices_in(a, 4), a.x(2), a.flag(3)));
  OPERATION(index_put_number, a.x().clone().index_put_(indices_in(a, 4), a.real(2), a.flag(3)));
  OPERATION(nonzero, nonzero(a.x()));
  OPERATION(masked_select, masked_select(a.x(), a.mask(1)));
  OPERATION(scatter, scatter(a.x(), a.n(1), a.indices(2), a.x(3)));
  OPERATION(scatter_number, scatter(a.x(), a.n(1), a.indices(2), a.real(3)));
  OPERATION(scatter_add, scatter_add(a.x(), a.n(1), a.indices(2), a.x(3)));
  OPERATION(index_add, index_add(a.x(), a.n(1), a.indices(2), a.x(3), a.real(4)));
  OPERATION(writes, after_writes(a));
}

ADD_HANDLERS(add_indexing)

}  // namespace peer
