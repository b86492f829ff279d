#pragma once

#include <cmath>
#include <cstdint>
#include <iterator>
#include <nlohmann/json.hpp>
#include <string>

#include "attnpos/io/file.hpp"

namespace attnpos::io::detail {

/// Of a configuration or a vocabulary. The largest published tokenizers have some tens of megabytes.
inline constexpr std::uintmax_t largest_description = std::uintmax_t{256} << 20;

inline std::string read_description(const std::filesystem::path& path) {
  std::ifstream in = open_for_reading(path);
  const std::uintmax_t size = std::filesystem::file_size(path);
  require(size <= largest_description, path.string(), " has ", size, " bytes, above the limit of ",
          largest_description, ", so it is another kind of file");
  return {std::istreambuf_iterator<char>(in), {}};
}

/// The library converts any number to an integer, even 1e50.
inline bool is_whole(const nlohmann::json& json) {
  return json.is_number() && std::abs(json.get<double>()) < 0x1p62 &&
         std::trunc(json.get<double>()) == json.get<double>();
}

/// The library copies and prints JSON by recursion, so a very deep one would overflow the stack.
template <class Json>
Json parse_shallow(std::string_view text) {
  constexpr int deepest = 100;
  return Json::parse(text, [](int depth, auto, const auto&) {
    require(depth <= deepest, "its brackets are nested deeper than the limit of ", int{deepest});
    return true;
  });
}

/// `read(object)` of a file with one JSON object. Any error gets the path and the remedy.
template <class Read>
auto read_json_object(const std::filesystem::path& path, const Read& read) {
  const std::string contents = read_description(path);
  try {
    require(!contents.empty(), "it is empty");
    const auto json = parse_shallow<nlohmann::json>(contents);
    require(json.is_object(), "it holds a JSON ", json.type_name(), ", not an object");
    return read(json);
  } catch (const nlohmann::json::exception& error) {
    fail(path.string(), " cannot be read: ", error.what(), ". Save or download it again");
  } catch (const Error& error) {
    fail(path.string(), " cannot be read: ", error.what(), ". Give the file of a GPT-2 model");
  }
}

}  // namespace attnpos::io::detail
