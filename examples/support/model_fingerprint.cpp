#include "support/model_fingerprint.hpp"

#include <zlib.h>

#include <set>
#include <vector>

#include "attnpos/io/json_file.hpp"
#include "support/files.hpp"

namespace attnpos::examples {

std::string model_fingerprint(const std::filesystem::path& folder) {
  if (folder.empty()) return {};
  nlohmann::json config = read_json(folder / "config.json");  // which sorts the keys
  for (const char* key : {"transformers_version", "_name_or_path"}) config.erase(key);
  const std::string text = config.dump();
  const uLong of_config = crc32_z(0, reinterpret_cast<const Bytef*>(text.data()), text.size());

  std::set<std::string> files{"model.safetensors"};
  if (!std::filesystem::exists(folder / "model.safetensors")) {
    files.clear();
    read_json(folder / "model.safetensors.index.json", [&](const Json& index) {
      for (const Json& shard : index.at("weight_map")) files.insert(shard.get<std::string>());
    });
  }
  uLong of_weights = 0;
  std::vector<char> piece(1 << 20);
  for (const std::string& file : files) {
    std::ifstream in = io::open_for_reading(folder / file);
    while (in.read(piece.data(), std::ssize(piece)).gcount() > 0)
      of_weights = crc32_z(of_weights, reinterpret_cast<const Bytef*>(piece.data()), in.gcount());
  }
  return fmt::format("{:08x}{:08x}", of_config, of_weights);
}

}  // namespace attnpos::examples
