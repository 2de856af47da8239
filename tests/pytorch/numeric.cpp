#include "pytorch/request.hpp"

// The arguments' positions are those of test_numeric.py.
namespace peer {

inline bool holds_number(const Request& a, int key) {
  const std::string text = a.text(key);
  return text.find_first_of("-0123456789") == 0 || text == "inf" || text == "nan";
}

inline std::optional<double> real_if_given(const Request& a, int key) {
  return a.has(key) ? std::optional(a.real(key)) : std::nullopt;
}

template <class T>
std::vector<Tensor<T>> remaining_tensors(Typed<T>& a, int key) {
  std::vector<Tensor<T>> tensors;
  for (; a.has(key); ++key) tensors.push_back(a.x(key));
  return tensors;
}

template <class T>
void add_numeric(Handlers<T>& handlers) {
  OPERATION(floor, floor(a.x()));
  OPERATION(ceil, ceil(a.x()));
  OPERATION(round, round(a.x(), static_cast<int>(a.n(1))));
  OPERATION(expm1, expm1(a.x()));
  OPERATION(atan2, atan2(a.x(), a.x(1)));
  OPERATION(lerp,
            holds_number(a, 2) ? lerp(a.x(), a.x(1), a.real(2)) : lerp(a.x(), a.x(1), a.x(2)));
  OPERATION(fmod, holds_number(a, 1) ? fmod(a.x(), a.real(1)) : fmod(a.x(), a.x(1)));
  OPERATION(remainder, holds_number(a, 0)   ? a.real(0) % a.x(1)
                       : holds_number(a, 1) ? a.x() % a.real(1)
                                            : remainder(a.x(), a.x(1)));
  OPERATION(floor_divide, holds_number(a, 0)   ? floor_divide(a.real(0), a.x(1))
                          : holds_number(a, 1) ? floor_divide(a.x(), a.real(1))
                                               : floor_divide(a.x(), a.x(1)));
  OPERATION(isnan, isnan(a.x()));
  OPERATION(isinf, isinf(a.x()));
  OPERATION(isfinite, isfinite(a.x()));
  OPERATION(nan_to_num, nan_to_num(a.x(), a.real(1), real_if_given(a, 2), real_if_given(a, 3)));
  OPERATION(any, any(a.x(), a.list(1), a.flag(2)));
  OPERATION(all, all(a.x(), a.list(1), a.flag(2)));
  OPERATION(allclose, full<bool>({}, allclose(a.x(), a.x(1), a.real(2), a.real(3), a.flag(4))));
  OPERATION(cumsum, cumsum(a.x(), a.n(1)));
  OPERATION(cumprod, cumprod(a.x(), a.n(1)));
  OPERATION(prod, prod(a.x(), a.list(1), a.flag(2)));
  OPERATION(sort, sort(a.x(), a.n(1), a.flag(2)));
  OPERATION(argsort, argsort(a.x(), a.n(1), a.flag(2)));
  OPERATION(flip, flip(a.x(), a.list(1)));
  OPERATION(roll, roll(a.x(), a.list(1), a.list(2)));
  OPERATION(repeat, repeat(a.x(), a.list(1)));
  OPERATION(repeat_interleave, holds_number(a, 1)
                                   ? repeat_interleave(a.x(), a.n(1), a.maybe(2))
                                   : repeat_interleave(a.x(), a.indices(1), a.maybe(2)));
  OPERATION(diag, diag(a.x(), a.n(1)));
  OPERATION(pad_sequence, pad_sequence(remaining_tensors(a, 3), a.flag(0), a.real(1), a.text(2)));
  OPERATION(mm, mm(a.x(), a.x(1)));
  OPERATION(bmm, bmm(a.x(), a.x(1)));
  OPERATION(outer, outer(a.x(), a.x(1)));
  OPERATION(einsum, einsum(a.text(0), remaining_tensors(a, 1)));
  OPERATION(normalize, normalize(a.x(), a.real(1), a.list(2), a.real(3)));
  OPERATION(cosine_similarity, cosine_similarity(a.x(), a.x(1), a.n(2)));
  OPERATION(eye, eye<T>(a.n(0), a.n(1), test::device()));
  OPERATION(one_hot, one_hot(a.indices(0), a.n(1)));
  OPERATION(linspace, linspace<T>(a.real(0), a.real(1), a.n(2), test::device()));
  OPERATION(integer_linspace, linspace<std::int64_t>(a.real(0), a.real(1), a.n(2), test::device()));
  handlers["integer_operations"] = [](Typed<T>& a) {
    const Tensor<std::int64_t> x = a.indices(0) - 4;
    const Tensor<std::int64_t> y = a.indices(1) * 2 - 5;
    a.output(std::vector{x % y, fmod(x, y), floor_divide(x, y), 7 % y, round(x), cumsum(x > 0, -1),
                         cumprod(x, -1), prod(x, -1), argsort(x, -1, true), sort(x).values});
    a.output(std::vector{any(x > 0, -1), all(x, -1), isfinite(x), flip(x > 0, -1)});
  };
}

ADD_HANDLERS(add_numeric)

}  // namespace peer
