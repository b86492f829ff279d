#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "attnpos/core/tensor.hpp"
#include "attnpos/io/json_file.hpp"

// The safetensors format: 8 bytes of header length, a JSON header, and the tensors' bytes.
namespace attnpos::io {

static_assert(std::endian::native == std::endian::little,
              "attnpos: safetensors files are read as little-endian");

using Metadata = std::map<std::string, std::string>;

/// Reads the header at once and each tensor on demand. Sizes are checked against the file first.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(std::filesystem::path path)
      : path_(std::move(path)), file_(open_for_reading(path_)) {
    constexpr std::uint64_t longest_header = 100'000'000;  // the format's own limit
    const std::uint64_t size = std::filesystem::file_size(path_);
    std::uint64_t length = 0;
    check(size >= sizeof length, size == 0 ? "it is empty" : "it is cut off within its first 8 bytes");
    read_bytes(0, &length, sizeof length);
    check(length <= longest_header && (file_ >> std::ws).peek() == '{',
          "it does not begin with a safetensors header, so it is another kind of file");
    data_begin_ = sizeof length + length;
    check(data_begin_ <= size, "it is cut off: the header needs ", data_begin_, " bytes, but the file has ",
          size);
    std::string header(length, '\0');
    read_bytes(sizeof length, header.data(), length);
    try {
      const auto parsed = nlohmann::json::parse(header);
      for (const auto& item : parsed.items()) {
        if (item.key() != "__metadata__") {
          entries_[item.key()] = parse_entry(item.key(), item.value(), size);
        } else if (!item.value().is_null()) {
          metadata_ = item.value().get<Metadata>();
        }
      }
    } catch (const nlohmann::json::exception& error) {
      check(false, "its header is damaged (", error.what(), ")");
    }
    // Tensors that shared their bytes would let a small file fill any memory.
    std::uint64_t total = 0;
    for (const auto& [name, e] : entries_) {
      total += e.end - e.begin;
      check(total <= size - data_begin_, "its tensors overlap: up to ", name, " they take ", total, " of ",
            size - data_begin_, " bytes");
    }
  }

  const std::filesystem::path& path() const { return path_; }
  const Metadata& metadata() const { return metadata_; }
  bool contains(const std::string& name) const { return entries_.contains(name); }
  const Indices& shape(const std::string& name) const { return entry(name).shape; }

  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (const auto& item : entries_) all.push_back(item.first);
    return all;
  }

  /// The elements in their stored order, converted to T.
  template <class T>
  std::vector<T> values(const std::string& name) {
    const Entry& e = entry(name);
    if (e.type == "F64") return convert<T, double>(e);
    if (e.type == "F32") return convert<T, float>(e);
    if (e.type == "F16") return convert<T, Eigen::half>(e);
    if (e.type == "BF16") return convert<T, Eigen::bfloat16>(e);
    if (e.type == "I64") return convert<T, std::int64_t>(e);
    if (e.type == "I32") return convert<T, std::int32_t>(e);
    require(e.type == "U8" || e.type == "BOOL", path_.string(), ": tensor ", name, " has the type ", e.type,
            ", which is not supported; save it as F32");
    return convert<T, std::uint8_t>(e);
  }

  /// The last axis as columns, and all the others as rows.
  template <class Scalar>
  HostMatrix<Scalar> matrix(const std::string& name) {
    const std::vector<Scalar> flat = values<Scalar>(name);
    const Index cols = shape(name).empty() ? 1 : shape(name).back();
    return Eigen::Map<const RowMajorMatrix<Scalar>>(flat.data(), cols == 0 ? 0 : std::ssize(flat) / cols,
                                                    cols);
  }

 private:
  struct Entry {
    std::string name, type;
    Indices shape;
    std::uint64_t count, begin, end;
  };

  template <class... Cause>
  void check(bool condition, const Cause&... cause) const {
    require(condition, path_.string(), " cannot be read: ", cause...,
            ". Give a whole .safetensors file, or save or download it again");
  }

  Entry parse_entry(const std::string& name, const nlohmann::json& json, std::uint64_t file_size) const {
    const nlohmann::json& offsets = json.at("data_offsets");
    for (const auto* numbers : {&offsets, &json.at("shape")})
      check(std::all_of(numbers->begin(), numbers->end(), detail::is_whole),
            "the shape and offsets of tensor ", name, " must be whole numbers below 2^62");
    Entry e{name,
            json.at("dtype").get<std::string>(),
            json.at("shape").get<Indices>(),
            1,
            static_cast<std::uint64_t>(offsets.at(0).get<Index>()),
            static_cast<std::uint64_t>(offsets.at(1).get<Index>())};
    check(e.begin <= e.end && e.end <= file_size - data_begin_, "it is cut off: tensor ", name,
          " ends at byte ", e.end, " of ", file_size - data_begin_);
    for (const Index extent : e.shape) {
      const auto n = static_cast<std::uint64_t>(extent);
      check(extent >= 0 && (n == 0 || e.count <= (std::uint64_t{1} << 56) / n), "tensor ", name,
            " has the impossible extent ", extent);
      e.count *= n;
    }
    return e;
  }

  const Entry& entry(const std::string& name) const {
    const auto found = entries_.find(name);
    require(found != entries_.end(), path_.string(), " has no tensor named ", name);
    return found->second;
  }

  void read_bytes(std::uint64_t offset, void* to, std::uint64_t count) {
    file_.clear();
    file_.seekg(static_cast<std::streamoff>(offset))
        .read(static_cast<char*>(to), static_cast<std::streamsize>(count));
    check(!file_.fail(), "reading ", count, " bytes at ", offset, " failed");
  }

  template <class T, class Stored>
  std::vector<T> convert(const Entry& e) {
    check(e.count * sizeof(Stored) == e.end - e.begin, "tensor ", e.name, " has ", e.count, " elements of ",
          e.type, " in ", e.end - e.begin, " bytes");
    std::vector<Stored> stored(e.count);
    read_bytes(data_begin_ + e.begin, stored.data(), e.end - e.begin);
    if constexpr (std::is_same_v<T, Stored>) {
      return stored;
    } else {
      std::vector<T> converted(stored.size());
      auto next = converted.begin();
      using Arithmetic = std::conditional_t<std::is_arithmetic_v<Stored>, Stored, float>;
      for (const Stored& x : stored) {
        const auto number = static_cast<Arithmetic>(x);
        if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool> && !std::is_integral_v<Arithmetic>) {
          const double bound = std::ldexp(1.0, std::numeric_limits<T>::digits);
          const double whole = std::trunc(number);
          require(whole < bound && whole >= (std::is_signed_v<T> ? -bound : 0), path_.string(), ": tensor ",
                  e.name, " holds ", number, ", which does not fit the integers asked for");
        }
        *next++ = static_cast<T>(number);
      }
      return converted;
    }
  }

  std::filesystem::path path_;
  std::ifstream file_;
  std::uint64_t data_begin_ = 0;
  Metadata metadata_;
  std::map<std::string, Entry> entries_;
};

namespace detail {

template <class Scalar>
struct StoredArray {
  Indices shape;
  std::vector<Scalar> values;
};

template <class Scalar>
void write_arrays(const std::filesystem::path& path, const std::map<std::string, StoredArray<Scalar>>& arrays,
                  const Metadata& metadata) {
  nlohmann::json header{{"__metadata__", metadata}};
  std::size_t offset = 0;
  for (const auto& [name, array] : arrays) {
    const std::size_t end = offset + array.values.size() * sizeof(Scalar);
    header[name] = {{"dtype", sizeof(Scalar) == 4 ? "F32" : "F64"},
                    {"shape", array.shape},
                    {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');  // aligned data can be mapped in place
  const std::uint64_t length = text.size();

  std::vector<std::string_view> pieces{{reinterpret_cast<const char*>(&length), sizeof length}, text};
  for (const auto& [name, array] : arrays)
    pieces.emplace_back(reinterpret_cast<const char*>(array.values.data()),
                        array.values.size() * sizeof(Scalar));
  write_atomically(path, pieces);
}

}  // namespace detail

/// Writes the tensors as matrices, atomically.
template <class Backend>
void write_safetensors(const std::filesystem::path& path,
                       const std::map<std::string, Tensor<Backend>>& tensors, const Metadata& metadata = {}) {
  std::map<std::string, detail::StoredArray<typename Backend::Scalar>> arrays;
  for (const auto& [name, tensor] : tensors)
    arrays[name] = {{tensor.rows(), tensor.cols()}, tensor.to_vector()};
  detail::write_arrays(path, arrays, metadata);
}

}  // namespace attnpos::io
