#pragma once

#include <array>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <string>

#include "../support/hub.hpp"

// Finds the folder of the model that a user names, and downloads it if it is a published one.
namespace gpt2 {

/// A model on Hugging Face, with the SHA-256 of its files.
struct Published {
  const char* repository;
  const char* revision;
  const char* config;
  const char* weights;
};

inline constexpr std::array<Published, 2> published{{
    {"distilbert/distilgpt2", "2290a62682d06624634c1f46a6ad5be0f47f38aa",
     "4ec5947c1d59fee6212cdf3b0ec1a53eac02092554c5ff0a733488cbd2c64f3a",
     "e1ff18884359fe8beb795a5f414feb85a6ce3d929ad019c0d958c039d2b94a1b"},
    {"openai-community/gpt2", "607a30d783dfa663caf39e06633721c8d4cfcd7e",
     "0daed7749b4f02b8f76240d5444551d7b08712dab4d0adb8239c56ba823bb7b4",
     "248dfc3911869ec493c76e65bf2fcf7f615828b0254c12b473182f0f81d3a707"},
}};
inline constexpr const char* published_tokenizer =
    "8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6";

enum class Needed { tokenizer, all };

/// `name` is a folder, or a published model with or without its owner.
inline std::filesystem::path model_folder(const std::string& name, Needed needed) {
  const std::filesystem::path folder = name;
  if (!name.empty() && exists(folder / "config.json")) return folder;
  for (const Published& model : published) {
    if (name != model.repository && folder != std::filesystem::path(model.repository).filename()) {
      continue;
    }
    const auto fetch = [&](const char* file, const char* sha256) {
      return example::hub_file({model.repository, model.revision, file, sha256}, std::cerr);
    };
    if (needed == Needed::all) {
      fetch("config.json", model.config);
      fetch("model.safetensors", model.weights);
    }
    return fetch("tokenizer.json", published_tokenizer).parent_path();
  }
  if (is_directory(folder)) return folder;
  throw std::runtime_error("there is no model '" + name + "'; name " + published[0].repository +
                           ", " + published[1].repository +
                           ", or a folder with config.json, tokenizer.json and model.safetensors");
}

}  // namespace gpt2
