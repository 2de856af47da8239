#pragma once

#include <cstddef>
#include <filesystem>
#include <lockstep/lockstep.hpp>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "files.hpp"
#include "model.hpp"

// Reads and writes the model.safetensors of Hugging Face's `transformers`.
namespace gpt2 {

/// GPT-2's files hold these as [inputs, outputs], and a `Linear` as [outputs, inputs].
inline std::vector<std::string> transposed_weights() {
  return {"c_attn.weight", "c_fc.weight", "c_proj.weight"};
}

/// With `master_weights`, a 16-bit model keeps the file's finer values for its optimizer.
template <class T>
GPT2<T> load_model(const std::filesystem::path& folder, const Config& config, bool master_weights) {
  std::filesystem::path path = folder / "model.safetensors";
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  if (!exists(path) && exists(index)) path = index;

  auto model = nn::skip_init<GPT2<T>>(config);
  ls::LoadReport report = ls::load(path, model,
                                   {.strict = false,
                                    .rename = {{"transformer", ""}},
                                    .master_weights = master_weights,
                                    .transpose = transposed_weights()});
  // Older files also hold each layer's causal mask.
  std::erase_if(report.unexpected, [](const std::string& key) {
    return key.ends_with(".attn.bias") || key.ends_with(".attn.masked_bias");
  });
  if (report.problems().empty()) return model;
  throw std::runtime_error(in_quotes(path) + " does not fit its config.json" + report.problems());
}

/// Writes the weights in float, with any adapters added to the weights that they adapt.
template <class T>
void save_model(const std::filesystem::path& folder, const GPT2<T>& model) {
  const ls::NoGrad no_grad;
  const auto on_host = [](const ls::Tensor<T>& weight) {
    return ls::cast<float>(weight).to("cpu");
  };
  const auto named = model.named_parameters();
  const std::map<std::string, ls::Tensor<T>> trained(named.begin(), named.end());
  const auto plain = nn::skip_init<GPT2<float>>(model.config);
  for (const auto& [name, weight] : plain.named_parameters()) weight.copy_(trained.at(name));
  for (std::size_t i = 0; i < model.h.size(); ++i) {
    if (const auto& adapter = model.h[i].attn.adapter) {
      plain.h[i].attn.c_attn.weight.add_(
          matmul(on_host(adapter->up.weight), on_host(adapter->down.weight)));
    }
  }
  ls::save(folder / "model.safetensors", plain,
           {.tied_once = true, .transpose = transposed_weights()});
}

}  // namespace gpt2
