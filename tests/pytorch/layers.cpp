#include "pytorch/layer.hpp"

namespace peer {

inline nn::ConvPadding conv_padding(const Request& a, int key) {
  return a.list(key).empty() ? nn::ConvPadding(a.text(key)) : nn::ConvPadding(a.pair(key));
}

inline nn::BatchNormOptions norm_options(const Request& a) {
  return {a.real(1), a.has(2) ? std::optional(a.real(2)) : std::nullopt, a.flag(3), a.flag(4)};
}

inline nn::RecurrentOptions recurrent_options(const Request& a) {
  return {a.n(2), a.flag(3), a.flag(4), a.real(5), a.flag(6)};
}

template <class T>
void add_layers(Handlers<T>& handlers) {
  LAYER(Identity, nn::Identity{});
  LAYER(ReLU, nn::ReLU{});
  LAYER(SiLU, nn::SiLU{});
  LAYER(Sigmoid, nn::Sigmoid{});
  LAYER(Tanh, nn::Tanh{});
  LAYER(LeakyReLU, nn::LeakyReLU{a.real(0)});
  LAYER(GELU, nn::GELU{a.text(0)});
  LAYER(Softmax, nn::Softmax{a.n(0)});
  LAYER(LogSoftmax, nn::LogSoftmax{a.n(0)});
  LAYER(Dropout, nn::Dropout{a.real(0)});
  LAYER(Flatten, nn::Flatten{a.n(0), a.n(1)});
  LAYER(Unflatten, nn::Unflatten{a.n(0), a.list(1)});
  LAYER(Upsample, nn::Upsample({.scale_factor = a.real(1)}));
  LAYER(ZeroPad2d, nn::ZeroPad2d{a.list(0)});
  LAYER(MaxPool2d, nn::MaxPool2d(a.pair(0), {a.pair(1), a.pair(2), a.pair(3), a.flag(5)}));
  LAYER(AvgPool2d,
        nn::AvgPool2d(a.pair(0), {a.pair(1), a.pair(2), a.flag(3), a.flag(4), a.maybe(5)}));
  LAYER(AdaptiveAvgPool2d, nn::AdaptiveAvgPool2d(a.pair(0)));
  LAYER(Linear, nn::Linear<T>(a.n(0), a.n(1), {a.flag(2)}));
  LAYER(Conv1d, nn::Conv1d<T>(a.n(0), a.n(1), a.n(2),
                              {a.n(3), conv_padding(a, 4), a.n(5), a.n(6), a.flag(7), a.text(8)}));
  LAYER(Conv2d,
        nn::Conv2d<T>(a.n(0), a.n(1), a.pair(2),
                      {a.pair(3), conv_padding(a, 4), a.pair(5), a.n(6), a.flag(7), a.text(8)}));
  LAYER(ConvTranspose2d,
        nn::ConvTranspose2d<T>(a.n(0), a.n(1), a.pair(2),
                               {a.pair(3), a.pair(4), a.pair(5), a.n(6), a.flag(7), a.pair(8)}));
  LAYER(BatchNorm1d, nn::BatchNorm1d<T>(a.n(0), norm_options(a)));
  LAYER(BatchNorm2d, nn::BatchNorm2d<T>(a.n(0), norm_options(a)));
  LAYER(GroupNorm, nn::GroupNorm<T>(a.n(0), a.n(1), {a.real(2), a.flag(3)}));
  LAYER(LayerNorm, nn::LayerNorm<T>(a.list(0), {a.real(1), a.flag(2), a.flag(3)}));
  LAYER(RMSNorm, nn::RMSNorm<T>(a.list(0), {a.real(1), a.flag(2)}));
  LAYER(Sequential, nn::Sequential<T>(nn::Conv2d<T>(2, 4, 3), nn::ReLU{}, nn::BatchNorm2d<T>(4),
                                      nn::ReLU{}, nn::AdaptiveAvgPool2d(2), nn::Flatten{},
                                      nn::Linear<T>(16, 3), nn::ReLU{}));
  handlers["Embedding"] = [](Typed<T>& a) {
    a.output(prepared(a, nn::Embedding<T>(a.n(0), a.n(1), {a.maybe(2)}))(a.indices("x")));
  };
  handlers["LSTM"] = [](Typed<T>& a) {
    const auto lstm = prepared(a, nn::LSTM<T>(a.n(0), a.n(1), recurrent_options(a)));
    a.output(lstm(a.x("x"), std::tuple(a.x("h"), a.x("c")), a.indices("lengths")));
  };
  handlers["GRU"] = [](Typed<T>& a) {
    const auto gru = prepared(a, nn::GRU<T>(a.n(0), a.n(1), recurrent_options(a)));
    a.output(gru(a.x("x"), a.x("h"), a.indices("lengths")));
  };
}

ADD_HANDLERS(add_layers)

}  // namespace peer
