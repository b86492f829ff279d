#pragma once

#include <filesystem>
#include <string>

#include "support/files.hpp"

// Data sets and models come from a folder that the user names, or once from the network into a cache.
namespace attnpos::examples {

/// `name` is one that examples/download knows.
std::filesystem::path downloaded_data(const std::string& name);

/// DATA/name, or the download if `data` is empty.
std::filesystem::path data_folder(const std::filesystem::path& data, const std::string& name);

/// The configuration and the tokenizer come first, so that a model can be refused before its weights are
/// fetched.
enum class ModelParts { descriptions, weights };

/// `model` itself if it is a folder, else where the Hugging Face model with that name is downloaded.
std::filesystem::path model_folder(const std::string& model, ModelParts parts);

}  // namespace attnpos::examples
