#pragma once

#include <string>

#include "attnpos/io/tokenizer_files.hpp"

namespace attnpos::io::detail {

/// A tokenizer never changes, so it is saved as the files that it was read from.
inline void write_tokenizer(const std::filesystem::path& folder, const TokenizerData& data) {
  FolderFiles files = data.files;
  const FolderFiles present = read_files(folder, tokenizer_file_names(folder));
  if (present == files) return;
  if (!data.config_with_class.empty()) files["tokenizer_config.json"] = data.config_with_class;
  if (present.contains("tokenizer.json") || present.contains("vocab.json")) {
    require(read_tokenizer(folder).table.ids == data.table.ids, folder.string(), " has the ",
            present.contains("tokenizer.json") ? "tokenizer.json" : "vocab.json",
            " of another vocabulary; choose another folder");
  }
  const auto has_template = [](const FolderFiles& all) {
    const auto config = all.find("tokenizer_config.json");
    return all.contains("chat_template.jinja") ||
           (config != all.end() &&
            nlohmann::json::parse(config->second, nullptr, false).contains("chat_template"));
  };
  require(!has_template(present) || has_template(files), folder.string(),
          " has a tokenizer with a chat template, and this one has none; choose another folder");
  for (const auto& [name, bytes] : files) {
    std::filesystem::create_directories((folder / name).parent_path());
    write_atomically(folder / name, {bytes});
  }
}

}  // namespace attnpos::io::detail
