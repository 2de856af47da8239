#include "operations/table.hpp"

namespace timed {
namespace {

template <class Layer>
Call first_result_of(Layer layer, const Shape& shape) {
  return passes([layer](X x) { return std::get<0>(layer(x)); }, reals(shape));
}

Call self_attention(bool need_weights) {
  const nn::MultiheadAttention<float> layer(256, 4);
  return passes([=](X x) { return std::get<0>(layer(x, x, x, {.need_weights = need_weights})); },
                reals({64, 8, 256}));
}

const Table sequences{
    {"MultiheadAttention", [] { return self_attention(false); }},
    {"MultiheadAttention with weights", [] { return self_attention(true); }},
    {"TransformerEncoderLayer",
     [] {
       return passes(nn::TransformerEncoderLayer<float>(256, 4, {1024}), reals({64, 8, 256}));
     }},
    {"Transformer",
     [] {
       return passes(nn::Transformer<float>(128, 4, {2, 2, 512}), reals({32, 8, 128}),
                     reals({32, 8, 128}));
     }},
    {"RNN", [] { return first_result_of(nn::RNN<float>(200, 200), {35, 20, 200}); }},
    {"RNNCell",
     [] { return passes(nn::RNNCell<float>(256, 256), reals({64, 256}), reals({64, 256})); }},
    {"GRUCell",
     [] { return passes(nn::GRUCell<float>(256, 256), reals({64, 256}), reals({64, 256})); }},
    {"LSTMCell", [] { return first_result_of(nn::LSTMCell<float>(256, 256), {64, 256}); }},
    {"weight_norm",
     [] { return passes(nn::utils::weight_norm(nn::Linear<float>(512, 512)), reals({128, 512})); }},
    {"spectral_norm",
     [] {
       return passes(nn::utils::spectral_norm(nn::Conv2d<float>(64, 128, 3)),
                     reals({16, 64, 16, 16}));
     }},
    {"orthogonal_",
     [] { return passes([](X x) { return nn::init::orthogonal_(x); }, empty({512, 512})); }},
    {"trunc_normal_",
     [] {
       return passes([](X x) { return nn::init::trunc_normal_(x, 0, 0.02); }, empty({512, 512}));
     }},
    {"randint", [] { return passes([] { return randint(1000, {64, 256}); }); }},
    {"randperm", [] { return passes([] { return randperm(50000); }); }},
    {"bernoulli", [] { return passes([](X p) { return bernoulli(p); }, rand({256, 784})); }},
    {"multinomial", [] { return passes([](X p) { return multinomial(p, 1); }, rand({8, 32000})); }},
    {"multinomial with replacement",
     [] { return passes([](X p) { return multinomial(p, 64, true); }, rand({64, 1000})); }},
    {"multinomial without replacement",
     [] { return passes([](X p) { return multinomial(p, 16); }, rand({64, 1000})); }},
    {"Beta", [] { return passes([] { return distributions::Beta(0.4, 0.4).sample({256}); }); }},
};

}  // namespace
}  // namespace timed
