// An encoder-decoder transformer, and a vision transformer with mixup, CutMix and stochastic depth.

#include "pytorch/ports/trial.hpp"

namespace peer::ports {

Real sinusoids(std::int64_t length, std::int64_t width) {
  const Real phases = outer(arange<double>(length), pow(100, -arange<double>(0, width, 2) / width));
  Real table = zeros<double>({length, width});
  table.index({Slice(), Slice(0, None, 2)}) = sin(phases);
  table.index({Slice(), Slice(1, None, 2)}) = cos(phases);
  return unsqueeze(table, 1);
}

/// Sentences are [length, batch], and the word 0 pads them.
struct Translator {
  nn::Embedding<double> source_words{9, 8}, target_words{10, 8};
  Buffer<double> positions = sinusoids(12, 8);
  nn::Transformer<double> core{
      8, 2, {.num_encoder_layers = 2, .num_decoder_layers = 2, .dim_feedforward = 12}};
  nn::Linear<double> head{8, 10};
  LOCKSTEP_MODULE(source_words, target_words, positions, core, head)

  Real forward(const Indices& source, const Indices& target) const {
    const auto placed = [&](const Real& x) { return x + positions.index({Slice(0, x.size(0))}); };
    const Tensor<bool> padding = transpose(source == 0, 0, 1);
    const Real causal = nn::Transformer<double>::generate_square_subsequent_mask(target.size(0));
    return head(core(placed(source_words(source)), placed(target_words(target)),
                     {.tgt_mask = causal,
                      .src_key_padding_mask = padding,
                      .tgt_key_padding_mask = transpose(target == 0, 0, 1),
                      .memory_key_padding_mask = padding}));
  }
};

void translation(Trial& trial) {
  auto net = trial.wrap("net", Translator{});
  optim::Adam adam(net.parameters(), {.lr = 0.01, .betas = {0.9, 0.98}});
  optim::SequentialLR schedule(
      adam, {.schedulers = {optim::LinearLR(adam, {.start_factor = 0.2, .total_iters = 2}),
                            optim::CosineAnnealingLR(adam, {.T_max = 4})},
             .milestones = {2}});
  const auto loss_of = [](Translator& m, const Indices& source, const Indices& target) {
    const Real logits = m(source, target.index({Slice(None, -1)}));
    return cross_entropy(permute(logits, {0, 2, 1}), target.index({Slice(1)}),
                         {.ignore_index = 0, .label_smoothing = 0.1});
  };
  const auto padded = [&](const char* words, const char* lengths, int step) {
    const Indices all = trial.data<std::int64_t>(words)[step];
    const Indices ends = trial.data<std::int64_t>(lengths)[step];
    std::vector<Indices> sentences;
    sentences.reserve(all.size(0));
    for (std::int64_t i = 0; i < all.size(0); ++i) {
      sentences.push_back(all.index({i, Slice(0, ends[i].item())}));
    }
    return pad_sequence(sentences);
  };
  for (int step = 0; step < steps; ++step) {
    trial.step(adam, net, loss_of, along(1, padded("source", "source_lengths", step)),
               along(1, padded("target", "target_lengths", step)));
    schedule.step();
  }
  trial.finish("net", net);
}

struct VisionBlock {
  explicit VisionBlock(double p) : drop_path{p} {}

  nn::LayerNorm<double> norm{8};
  nn::MultiheadAttention<double> attention{8, 2, {.batch_first = true}};
  nn::Sequential<double> mlp{nn::LayerNorm<double>(8), nn::Linear<double>(8, 12), nn::GELU(),
                             nn::Linear<double>(12, 8)};
  nn::StochasticDepth drop_path;
  LOCKSTEP_MODULE(norm, attention, mlp, drop_path)

  Real forward(const Real& tokens) const {
    const Real normed = norm(tokens);
    const Real x = tokens + drop_path(std::get<0>(attention(normed, normed, normed)));
    return x + drop_path(mlp(x));
  }
};

struct VisionTransformer {
  nn::Conv2d<double> patches{3, 8, 2, {.stride = 2}};
  Parameter<double> class_token = zeros<double>({1, 1, 8});
  Parameter<double> positions = nn::init::trunc_normal_(empty<double>({1, 7, 8}), 0, 0.02);
  nn::Sequential<double> blocks{VisionBlock(0.2), VisionBlock(0.4), nn::LayerNorm<double>(8)};
  nn::Linear<double> head{8, 4};
  LOCKSTEP_MODULE(patches, class_token, positions, blocks, head)

  Real forward(const Real& images) const {
    const Real tokens = transpose(flatten(patches(images), 2), 1, 2);
    const Real all = cat({expand(class_token, {images.size(0), -1, -1}), tokens}, 1);
    return head(blocks(all + positions).index({Slice(), 0}));
  }
};

/// Mixes each image and its label with another of the whole batch: by mixup, or with `cuts` by
/// pasting a square of the other.
Real mixed_loss(VisionTransformer& m, const Real& images, const Indices& labels, bool cuts) {
  const Indices partners = randperm_rows(images);
  const Real others = all_gather(images)[partners];
  const Real targets = cast<double>(one_hot(labels, 4));
  Real mixed = images.clone();
  double share = 9.0 / 24;
  if (cuts) {
    const std::int64_t left = randint(4, {1}).item();
    const Slice rows(1, 4), columns(left, left + 3);
    mixed.index({Slice(), Slice(), rows, columns}) =
        others.index({Slice(), Slice(), rows, columns});
  } else {
    share = distributions::Beta<double>(0.8, 0.8).sample().item();
    mixed = lerp(images, others, share);
  }
  return cross_entropy(m(mixed), lerp(targets, all_gather(targets)[partners], share));
}

void vision_transformer(Trial& trial) {
  auto net = trial.wrap("net", VisionTransformer{});
  optim::AdamW adam(net.parameters(), {.lr = 0.01, .weight_decay = 0.05});
  optim::CosineAnnealingWarmRestarts schedule(adam, {.T_0 = 3});
  const Real images = trial.data("images");
  const Indices labels = trial.data<std::int64_t>("labels");
  for (int step = 0; step < steps; ++step) {
    trial.step(adam, net, &mixed_loss, images[step], labels[step], step % 2 == 1);
    schedule.step();
  }
  trial.finish("net", net);
}

const bool transformers_added =
    add_programs({{"translation", translation}, {"vision_transformer", vision_transformer}});

}  // namespace peer::ports
