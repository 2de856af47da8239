#include "pytorch/layer.hpp"

namespace peer {

inline nn::ConvPadding3d conv3d_padding(const Request& a, int key) {
  return a.list(key).empty() ? nn::ConvPadding3d(a.text(key)) : nn::ConvPadding3d(a.list(key));
}

inline nn::ConvTransposeOptions transposed_options(const Request& a) {
  return {a.list(3), a.list(4), a.list(5), a.n(6), a.flag(7), a.list(8)};
}

inline nn::InstanceNormOptions instance_norm_options(const Request& a) {
  return {a.real(1), a.real(2), a.flag(3), a.flag(4)};
}

template <class T>
void add_spatial_operations(Handlers<T>& handlers) {
  OPERATION(conv3d, conv3d(a.x(), a.x(1), a.x(2), a.list(3), a.list(4), a.list(5), a.n(6)));
  OPERATION(conv_transpose1d, conv_transpose1d(a.x(), a.x(1), a.x(2), a.list(3), a.list(4),
                                               a.list(5), a.n(6), a.list(7)));
  OPERATION(conv_transpose3d, conv_transpose3d(a.x(), a.x(1), a.x(2), a.list(3), a.list(4),
                                               a.list(5), a.n(6), a.list(7)));
  OPERATION(max_pool1d, max_pool1d(a.x(), a.list(1), a.list(2), a.list(3), a.list(4), a.flag(5)));
  OPERATION(max_pool3d, max_pool3d(a.x(), a.list(1), a.list(2), a.list(3), a.list(4), a.flag(5)));
  OPERATION(avg_pool1d, avg_pool1d(a.x(), a.list(1), a.list(2), a.list(3), a.flag(4), a.flag(5)));
  OPERATION(avg_pool3d,
            avg_pool3d(a.x(), a.list(1), a.list(2), a.list(3), a.flag(4), a.flag(5), a.maybe(6)));
  OPERATION(adaptive_avg_pool1d, adaptive_avg_pool1d(a.x(), a.list(1)));
  OPERATION(adaptive_avg_pool3d, adaptive_avg_pool3d(a.x(), a.list(1)));
  OPERATION(adaptive_max_pool1d, adaptive_max_pool1d(a.x(), a.list(1)));
  OPERATION(adaptive_max_pool2d, adaptive_max_pool2d(a.x(), a.list(1)));
  OPERATION(adaptive_max_pool3d, adaptive_max_pool3d(a.x(), a.list(1)));
  OPERATION(pixel_shuffle, pixel_shuffle(a.x(), a.n(1)));
  OPERATION(pixel_unshuffle, pixel_unshuffle(a.x(), a.n(1)));
  OPERATION(pad_and_crop, pad(a.x(), a.list(1), a.text(2)));
  OPERATION(dropout1d, dropout1d(a.x(), a.real(1), a.flag(2)));
  OPERATION(dropout2d, dropout2d(a.x(), a.real(1), a.flag(2)));
  OPERATION(dropout3d, dropout3d(a.x(), a.real(1), a.flag(2)));
  OPERATION(stochastic_depth, stochastic_depth(a.x(), a.real(1), a.text(2), a.flag(3)));
  OPERATION(StochasticDepth, nn::StochasticDepth{a.real(1), a.text(2)}.train(a.flag(3))(a.x()));
  handlers["instance_norm"] = [](Typed<T>& a) {
    const auto mean = a.template tensor<detail::Wide<T>>(1);
    const auto variance = a.template tensor<detail::Wide<T>>(2);
    a.output(instance_norm(a.x(), mean, variance, a.x(3), a.x(4), a.flag(5), a.real(6), a.real(7)));
    if (mean.defined()) a.output(std::tuple(mean, variance));
  };
}

template <class T>
void add_spatial_layers(Handlers<T>& handlers) {
  LAYER(Conv3d,
        nn::Conv3d<T>(a.n(0), a.n(1), a.list(2),
                      {a.list(3), conv3d_padding(a, 4), a.list(5), a.n(6), a.flag(7), a.text(8)}));
  LAYER(ConvTranspose1d, nn::ConvTranspose1d<T>(a.n(0), a.n(1), a.list(2), transposed_options(a)));
  LAYER(ConvTranspose3d, nn::ConvTranspose3d<T>(a.n(0), a.n(1), a.list(2), transposed_options(a)));
  LAYER(BatchNorm3d, nn::BatchNorm3d<T>(a.n(0), {a.real(1), a.real(2), a.flag(3), a.flag(4)}));
  LAYER(InstanceNorm1d, nn::InstanceNorm1d<T>(a.n(0), instance_norm_options(a)));
  LAYER(InstanceNorm2d, nn::InstanceNorm2d<T>(a.n(0), instance_norm_options(a)));
  LAYER(InstanceNorm3d, nn::InstanceNorm3d<T>(a.n(0), instance_norm_options(a)));
  LAYER(MaxPool1d, nn::MaxPool1d(a.list(0), {a.list(1), a.list(2), a.list(3), a.flag(5)}));
  LAYER(MaxPool3d, nn::MaxPool3d(a.list(0), {a.list(1), a.list(2), a.list(3), a.flag(5)}));
  LAYER(AvgPool1d, nn::AvgPool1d(a.list(0), {a.list(1), a.list(2), a.flag(3), a.flag(4)}));
  LAYER(AvgPool3d,
        nn::AvgPool3d(a.list(0), {a.list(1), a.list(2), a.flag(3), a.flag(4), a.maybe(5)}));
  LAYER(AdaptiveAvgPool1d, nn::AdaptiveAvgPool1d(a.list(0)));
  LAYER(AdaptiveAvgPool3d, nn::AdaptiveAvgPool3d(a.list(0)));
  LAYER(AdaptiveMaxPool1d, nn::AdaptiveMaxPool1d(a.list(0)));
  LAYER(AdaptiveMaxPool2d, nn::AdaptiveMaxPool2d(a.list(0)));
  LAYER(AdaptiveMaxPool3d, nn::AdaptiveMaxPool3d(a.list(0)));
  LAYER(PixelShuffle, nn::PixelShuffle(a.n(0)));
  LAYER(PixelUnshuffle, nn::PixelUnshuffle(a.n(0)));
  LAYER(ReflectionPad2d, nn::ReflectionPad2d(a.list(0)));
  LAYER(ReplicationPad2d, nn::ReplicationPad2d(a.list(0)));
  LAYER(Dropout1d, nn::Dropout1d{a.real(0)});
  LAYER(Dropout2d, nn::Dropout2d(a.real(0)));
  LAYER(Dropout3d, nn::Dropout3d{a.real(0)});
}

ADD_HANDLERS(add_spatial_operations)
ADD_HANDLERS(add_spatial_layers)

}  // namespace peer
