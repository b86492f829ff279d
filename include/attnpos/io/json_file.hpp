#pragma once

#include <cmath>
#include <cstdint>
#include <iterator>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "attnpos/io/file.hpp"

namespace attnpos::io {

/// nlohmann/json copies and prints by recursion, so this refuses what is deep enough to overflow the stack.
template <class Json>
Json parse_json(std::string_view text) {
  constexpr int deepest = 100;
  return Json::parse(text, [](int depth, auto, const auto&) {
    require(depth <= deepest, "its brackets are nested deeper than the limit of ", int{deepest});
    return true;
  });
}

namespace detail {

/// Of a configuration or a vocabulary. The largest published tokenizers have some tens of megabytes.
inline constexpr std::uintmax_t largest_description = std::uintmax_t{256} << 20;

inline std::string read_description(const std::filesystem::path& path) {
  std::ifstream in = open_for_reading(path);
  const std::uintmax_t size = std::filesystem::file_size(path);
  require(size <= largest_description, path.string(), " has ", size, " bytes, above the limit of ",
          largest_description, ", so it is another kind of file");
  return {std::istreambuf_iterator<char>(in), {}};
}

/// The bytes of files, by their paths within a folder.
using FolderFiles = std::map<std::string, std::string>;

/// Those of `names` that the folder has.
inline FolderFiles read_files(const std::filesystem::path& folder, const std::vector<std::string>& names) {
  FolderFiles files;
  for (const std::string& name : names) {
    if (std::filesystem::is_regular_file(folder / name)) files[name] = read_description(folder / name);
  }
  return files;
}

/// The library converts any number to an integer, even 1e50.
inline bool is_whole(const nlohmann::json& json) {
  return json.is_number() && std::abs(json.get<double>()) < 0x1p62 &&
         std::trunc(json.get<double>()) == json.get<double>();
}

/// Null if the field is absent.
inline const nlohmann::json& field_of(const nlohmann::json& object, std::string_view name) {
  static const nlohmann::json absent;
  const auto found = object.find(std::string(name));
  return found != object.end() ? *found : absent;
}

/// Refuses a field that is present, and neither null nor `supported`.
inline void require_only(const nlohmann::json& object, const std::string& name,
                         const nlohmann::json& supported) {
  const nlohmann::json& value = field_of(object, name);
  require(value.is_null() || value == supported, name, " is ", value.dump().substr(0, 80), ", but only ",
          supported, " is supported");
}

/// `read(object)` of a file with one JSON object. Any error gets the path and the remedy.
template <class Read>
auto read_json_object(const std::filesystem::path& path, const Read& read) {
  const std::string contents = read_description(path);
  try {
    require(!contents.empty(), "it is empty");
    const auto json = parse_json<nlohmann::json>(contents);
    require(json.is_object(), "it holds a JSON ", json.type_name(), ", not an object");
    return read(json);
  } catch (const nlohmann::json::exception& error) {
    throw_error(path.string(), " cannot be read: ", error.what(), ". Save or download it again");
  } catch (const Error& error) {
    throw_error(path.string(), " cannot be read: ", error.what(), ". Give the file of a supported model");
  }
}

/// The same, with an empty object for a file that is not there.
template <class Read>
auto read_optional_json_object(const std::filesystem::path& path, const Read& read) {
  return std::filesystem::exists(path) ? read_json_object(path, read) : read(nlohmann::json::object());
}

}  // namespace detail
}  // namespace attnpos::io
