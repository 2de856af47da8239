#include "pytorch/layer.hpp"

namespace peer {

template <class T>
AnyTensor bool_or_real(Typed<T>& a, const char* key) {
  if (a.has(("bool_" + std::string(key)).c_str())) return a.mask(key);
  return a.x(key);
}

inline nn::TransformerLayerOptions transformer_layer_options(const Request& a) {
  return {a.n("dim_feedforward"), 0,
          a.text("activation"),   a.real("layer_norm_eps"),
          a.flag("batch_first"),  a.flag("norm_first"),
          a.flag("bias")};
}

template <class T>
std::optional<nn::LayerNorm<T>> final_norm(const Request& a) {
  return a.flag("norm") ? std::optional(nn::LayerNorm<T>(a.n("d_model"), {0.05})) : std::nullopt;
}

template <class T, class M>
void run_encoder(Typed<T>& a, const M& encoder) {
  a.output(prepared(a, encoder)(a.x("src"), bool_or_real(a, "src_mask"),
                                bool_or_real(a, "src_key_padding_mask"), a.flag("src_is_causal")));
}

template <class T, class M>
void run_decoder(Typed<T>& a, const M& decoder) {
  a.output(
      prepared(a, decoder)(a.x("tgt"), a.x("src"), bool_or_real(a, "tgt_mask"),
                           bool_or_real(a, "memory_mask"), bool_or_real(a, "tgt_key_padding_mask"),
                           bool_or_real(a, "memory_key_padding_mask"), a.flag("tgt_is_causal")));
}

/// Calls `use` with the layer that a weight norm or a spectral norm is to wrap.
template <class T, class Use>
void with_plain_layer(const Request& a, const Use& use) {
  if (a.text("layer") == "Linear") use(nn::Linear<T>(4, 3));
  if (a.text("layer") == "Conv2d") use(nn::Conv2d<T>(4, 3, 2));
  if (a.text("layer") == "ConvTranspose2d") use(nn::ConvTranspose2d<T>(4, 3, 2));
  if (a.text("layer") == "GRUCell") use(nn::GRUCell<T>(4, 3));
}

template <class T>
void add_sequence_layers(Handlers<T>& handlers) {
  handlers["MultiheadAttention"] = [](Typed<T>& a) {
    const auto attention =
        prepared(a, nn::MultiheadAttention<T>(
                        a.n("embed_dim"), a.n("num_heads"),
                        {0, a.flag("bias"), a.flag("add_bias_kv"), a.flag("add_zero_attn"),
                         a.maybe("kdim"), a.maybe("vdim"), a.flag("batch_first")}));
    const Tensor<T> query = a.x("query");
    const Tensor<T> key = a.has("key") ? a.x("key") : query;
    const auto [y, weights] = attention(
        query, key, a.has("value") ? a.x("value") : key,
        {bool_or_real(a, "key_padding_mask"), a.flag("need_weights"), bool_or_real(a, "attn_mask"),
         a.flag("average_attn_weights"), a.flag("is_causal")});
    a.output(y);
    if (weights.defined()) a.output(weights);
  };
  handlers["TransformerEncoderLayer"] = [](Typed<T>& a) {
    run_encoder(a, nn::TransformerEncoderLayer<T>(a.n("d_model"), a.n("nhead"),
                                                  transformer_layer_options(a)));
  };
  handlers["TransformerDecoderLayer"] = [](Typed<T>& a) {
    run_decoder(a, nn::TransformerDecoderLayer<T>(a.n("d_model"), a.n("nhead"),
                                                  transformer_layer_options(a)));
  };
  handlers["TransformerEncoder"] = [](Typed<T>& a) {
    const nn::TransformerEncoderLayer<T> layer(a.n("d_model"), a.n("nhead"),
                                               transformer_layer_options(a));
    run_encoder(a, nn::TransformerEncoder(layer, 2, final_norm<T>(a)));
  };
  handlers["TransformerDecoder"] = [](Typed<T>& a) {
    const nn::TransformerDecoderLayer<T> layer(a.n("d_model"), a.n("nhead"),
                                               transformer_layer_options(a));
    run_decoder(a, nn::TransformerDecoder(layer, 2, final_norm<T>(a)));
  };
  handlers["Transformer"] = [](Typed<T>& a) {
    const nn::TransformerLayerOptions o = transformer_layer_options(a);
    const auto model =
        prepared(a, nn::Transformer<T>(a.n("d_model"), a.n("nhead"),
                                       {1, 2, o.dim_feedforward, 0, o.activation, o.layer_norm_eps,
                                        o.batch_first, o.norm_first, o.bias}));
    a.output(model(a.x("src"), a.x("tgt"), bool_or_real(a, "src_mask"), bool_or_real(a, "tgt_mask"),
                   bool_or_real(a, "memory_mask"), bool_or_real(a, "src_key_padding_mask"),
                   bool_or_real(a, "tgt_key_padding_mask"),
                   bool_or_real(a, "memory_key_padding_mask"), a.flag("src_is_causal"),
                   a.flag("tgt_is_causal")));
  };
  OPERATION(generate_square_subsequent_mask,
            nn::Transformer<T>::generate_square_subsequent_mask(a.n(0), test::device()));

  handlers["RNN"] = [](Typed<T>& a) {
    const auto rnn =
        prepared(a, nn::RNN<T>(a.n(0), a.n(1),
                               {a.n(2), a.text(3), a.flag(4), a.flag(5), a.real(6), a.flag(7)}));
    a.output(rnn(a.x("x"), a.x("h"), a.indices("lengths")));
  };
  OPERATION(RNNCell, prepared(a, nn::RNNCell<T>(a.n(0), a.n(1), {a.flag(2), a.text(3)}))(a.x("x"),
                                                                                         a.x("h")));
  OPERATION(GRUCell, prepared(a, nn::GRUCell<T>(a.n(0), a.n(1), {a.flag(2)}))(a.x("x"), a.x("h")));
  OPERATION(LSTMCell, prepared(a, nn::LSTMCell<T>(a.n(0), a.n(1), {a.flag(2)}))(
                          a.x("x"), {a.x("h"), a.x("c")}));

  handlers["WeightNorm"] = [](Typed<T>& a) {
    with_plain_layer<T>(a, [&](const auto& layer) {
      a.output(prepared(a, nn::utils::weight_norm(layer, {a.text("key"), a.maybe("dim"),
                                                          a.flag("parametrizations")}))(a.x("x")));
    });
  };
  handlers["SpectralNorm"] = [](Typed<T>& a) {
    with_plain_layer<T>(a, [&](const auto& layer) {
      const auto normed = prepared(
          a, nn::utils::spectral_norm(layer, {a.text("key"), a.n("iterations"), 1e-12,
                                              a.maybe("dim"), a.flag("parametrizations")}));
      const Tensor<T> x = a.x("x");
      a.output(normed(x));
      a.output(normed(x));
    });
  };
}

template <class T>
void add_draws(Handlers<T>& handlers) {
  OPERATION(randint, randint(a.n(0), a.n(1), a.list(2), test::device()));
  OPERATION(randint_like, randint_like(a.x(), a.n(1), a.n(2)));
  OPERATION(randint_rows, randint_rows(a.x(), a.n(1), a.n(2), a.list(3)));
  OPERATION(bernoulli, a.has(1) ? bernoulli(a.x(), a.real(1)) : bernoulli(a.x()));
  OPERATION(bernoulli_rows, bernoulli_rows(a.x(), a.real(1), a.list(2)));
  OPERATION(multinomial, multinomial(a.x(), a.n(1), a.flag(2)));
  OPERATION(multinomial_rows, multinomial_rows(a.x(), a.x(1), a.n(2), a.flag(3)));
  OPERATION(Beta, distributions::Beta<T>(a.real(0), a.real(1)).sample(a.list(2), test::device()));
  OPERATION(trunc_normal_,
            nn::init::trunc_normal_(a.x(), a.real(1), a.real(2), a.real(3), a.real(4)));
  OPERATION(orthogonal_, nn::init::orthogonal_(a.x(), a.real(1)));
  for (const bool has_rows : {false, true}) {
    handlers[has_rows ? "randperm_rows" : "randperm"] = [has_rows](Typed<T>& a) {
      const Tensor<T> x = a.x();
      std::vector<Tensor<std::int64_t>> orders(a.n(1));
      for (auto& order : orders)
        order = has_rows ? randperm_rows(x) : randperm(x.size(0), x.device());
      a.output(stack(orders, 0));
    };
  }
}

ADD_HANDLERS(add_sequence_layers)
ADD_HANDLERS(add_draws)

}  // namespace peer
