#pragma once

#include <filesystem>
#include <string>

namespace attnpos::examples {

/// Of the config.json and the weights in a Hugging Face folder. Empty for no folder.
std::string model_fingerprint(const std::filesystem::path& folder);

}  // namespace attnpos::examples
