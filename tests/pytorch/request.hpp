#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <lockstep/lockstep.hpp>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "../support/devices.hpp"  // The examples have a support/devices.hpp too.

// lockstep's side of a comparison. peer.py writes a request and reads the reply, both safetensors.
namespace peer {

using namespace lockstep;

/// An argument's position or name.
struct Key : std::string {
  Key(int position) : std::string(std::to_string(position)) {}
  Key(const char* name) : std::string(name) {}
};

/// Tensors are stored under their keys, and other arguments in the metadata. An argument that is
/// Python's `None` is absent.
class Request {
 public:
  explicit Request(const std::string& path) : file_(path) {}

  bool has(const Key& key) const { return file_.metadata().contains(key); }
  std::string text(const Key& key) const { return file_.metadata().at(key); }
  std::int64_t n(const Key& key) const { return file_.metadata().get<std::int64_t>(key); }
  double real(const Key& key) const { return file_.metadata().get<double>(key); }
  bool flag(const Key& key) const { return file_.metadata().get<bool>(key); }
  std::optional<std::int64_t> maybe(const Key& key) const {
    return has(key) ? std::optional(n(key)) : std::nullopt;
  }
  Shape list(const Key& key) const {
    Shape values;
    std::istringstream words(has(key) ? text(key) : "");
    for (std::int64_t value = 0; words >> value;) values.push_back(value);
    return values;
  }
  Pair pair(const Key& key) const { return {list(key).front(), list(key).back()}; }
  Reduction reduction(const Key& key) const {
    return text(key) == "mean"  ? Reduction::mean
           : text(key) == "sum" ? Reduction::sum
                                : Reduction::none;
  }

  /// Undefined for None. A tensor's metadata says how to lay it out.
  template <class T>
  Tensor<T> tensor(const Key& key) {
    if (!has(key)) return {};
    Tensor<T> leaf = file_.get<T>(key, test::device());
    if constexpr (Floating<T>) {
      if (!text(key).ends_with(" constant")) track("grad." + key, leaf.requires_grad(true));
    }
    if (text(key).starts_with("transposed")) return with_innermost(leaf, 0);
    if (text(key).starts_with("channels_last")) return with_innermost(leaf, 1);
    if (!text(key).starts_with("strided")) return leaf;
    return select(stack({full_like(leaf, 1), leaf}, -1), -1, 1);
  }
  Tensor<std::int64_t> indices(const Key& key) { return tensor<std::int64_t>(key); }
  Tensor<bool> mask(const Key& key) { return tensor<bool>(key); }

  void reply(const std::string& name, const AnyTensor& value) { reply_.emplace_back(name, value); }

  /// Its gradient, if it gets one, joins the reply.
  template <class T>
  void track(const std::string& name, const Tensor<T>& leaf) {
    tracked_.emplace_back([this, name, leaf] {
      if (leaf.grad()) reply(name, *leaf.grad());
    });
  }

  /// A result of what is compared. The loss weights each of its elements differently.
  template <class T>
  void output(const Tensor<T>& y) {
    const int number = outputs_++;
    reply("out." + std::to_string(number), y);
    if (!y.requires_grad()) return;
    std::vector<double> weights(static_cast<std::size_t>(y.numel()));
    for (std::size_t i = 0; i < weights.size(); ++i) {
      weights[i] = static_cast<double>((7 * i + 3 * number) % 11) / 4 - 1.125;
    }
    const Tensor<double> term =
        sum(cast<double>(y) * lockstep::tensor(weights, y.shape(), y.device()));
    loss_ = loss_.defined() ? loss_ + term : term;
  }
  template <class T>
  void output(const std::vector<Tensor<T>>& parts) {
    for (const Tensor<T>& part : parts) output(part);
  }
  template <class T>
  void output(const ValuesAndIndices<T>& best) {
    output(best.values);
    output(best.indices);
  }
  template <class First, class Second>
  void output(const std::tuple<First, Second>& both) {
    output(std::get<0>(both));
    output(std::get<1>(both));
  }

  void answer(const std::string& path) {
    if (loss_.defined()) loss_.backward();
    for (const auto& add_gradient : tracked_) add_gradient();
    write_safetensors(path, reply_);
  }

 private:
  template <class T>
  static Tensor<T> with_innermost(const Tensor<T>& x, int dim) {
    if (x.dim() <= dim) return x;
    Shape there = detail::identity_order(x.dim());
    there.erase(dim);
    there.push_back(dim);
    Shape back = detail::identity_order(x.dim() - 1);
    back.insert(dim, x.dim() - 1);
    return permute(permute(x, there).contiguous(), back);
  }

  SafetensorsFile file_;
  std::vector<std::pair<std::string, AnyTensor>> reply_;
  std::vector<std::function<void()>> tracked_;
  Tensor<double> loss_;
  int outputs_ = 0;
};

/// A request whose real tensors hold `T`.
template <class T>
struct Typed : Request {
  using Request::Request;
  Tensor<T> x(const Key& key = 0) { return tensor<T>(key); }
};

template <class T>
using Handlers = std::map<std::string, std::function<void(Typed<T>&)>>;

template <class T>
Handlers<T>& handlers_for() {
  static Handlers<T> all;
  return all;
}

}  // namespace peer

/// Calls a file's function template `add` on the handlers of each type, before `main` starts.
#define ADD_HANDLERS(add)                                                          \
  const bool add##_ran = (add(handlers_for<float>()), add(handlers_for<double>()), \
                          add(handlers_for<bfloat16>()), add(handlers_for<float16>()), true);

/// Adds a handler, whose expression reads its arguments from the request `a`.
#define OPERATION(name, ...) handlers[#name] = [](Typed<T>& a) { a.output(__VA_ARGS__); }
