#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <queue>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "attnpos/core/config.hpp"
#include "attnpos/core/error.hpp"

namespace attnpos::io::detail {

/// The files spell each byte as one visible letter, in UTF-8: itself if Latin-1 prints it, else the next
/// letter from U+0100 on.
inline std::array<std::string, 256> byte_letters() {
  std::array<std::string, 256> letters;
  for (int byte = 0, spare = 0x100; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte <= '~') || (byte > 0xa0 && byte != 0xad);
    const int code = visible ? byte : spare++;
    letters[byte] = code < 0x80 ? std::string{static_cast<char>(code)}
                                : std::string{static_cast<char>(0xc0 | code >> 6),
                                              static_cast<char>(0x80 | (code & 0x3f))};
  }
  return letters;
}

/// Byte-pair encoding (Sennrich et al. 2016): the vocabulary, and the merges in the order of their rank.
struct BpeTable {
  struct Merge {
    Index rank;
    Index result;
  };

  std::unordered_map<std::string, Index> ids;  // by spelling
  std::vector<std::string> bytes;              // by id
  std::array<Index, 256> byte_ids{};           // -1 for a byte that the vocabulary lacks
  Index merge_count = 0;
  std::unordered_map<Index, Merge> merges;             // by pair_key
  std::unordered_map<std::string, Index> whole_words;  // by bytes: these are one token, whatever the merges

  explicit BpeTable(std::unordered_map<std::string, Index> vocabulary)
      : ids(std::move(vocabulary)), bytes(ids.size()) {
    std::unordered_map<std::string, char> byte_of;
    for (const std::string& letter : byte_letters()) {
      const auto found = ids.find(letter);
      require(found != ids.end() || byte_of.size() < ' ' || byte_of.size() > '~',
              "there is no token for byte ", byte_of.size(), ", so it is not a byte-level vocabulary");
      byte_ids[byte_of.size()] = found != ids.end() ? found->second : -1;
      byte_of.emplace(letter, static_cast<char>(byte_of.size()));
    }
    for (const auto& [spelling, id] : ids) {
      require(0 <= id && id < size() && bytes[id].empty() && !spelling.empty(), "its ", size(),
              " tokens must have the ids 0 to ", size() - 1, ", once each; \"", spelling, "\" has ", id);
      for (std::size_t at = 0; at < spelling.size();) {
        const std::string letter =
            spelling.substr(at, static_cast<unsigned char>(spelling[at]) < 0x80 ? 1 : 2);
        const auto found = byte_of.find(letter);
        bytes[id] += found != byte_of.end() ? std::string{found->second} : letter;
        at += letter.size();
      }
    }
  }

  Index size() const { return std::ssize(bytes); }
  Index pair_key(Index left, Index right) const { return left * size() + right; }

  bool has_every_byte() const { return std::count(byte_ids.begin(), byte_ids.end(), -1) == 0; }

  /// tokenizer.json's `ignore_merges`.
  void keep_words_whole() {
    const std::array<std::string, 256> letters = byte_letters();
    for (Index id = 0; id < size(); ++id) {
      std::string spelling;
      for (const unsigned char byte : bytes[id]) spelling += letters[byte];
      if (const auto found = ids.find(spelling); found != ids.end())
        whole_words.emplace(bytes[id], found->second);
    }
  }

  /// `line` is two spellings with a space between them.
  void add_merge(const std::string& line) {
    const std::size_t space = line.find(' ');
    require(space != std::string::npos, "expected two tokens with a space between them, got \"",
            line.substr(0, 80), "\"");
    const auto id = [&](const std::string& spelling) {
      const auto found = ids.find(spelling);
      require(found != ids.end(), "the vocabulary has no token \"", spelling.substr(0, 80), "\"");
      return found->second;
    };
    const std::string left = line.substr(0, space);
    const std::string right = line.substr(space + 1);
    // Of a repeated merge the last counts, as in transformers.
    merges[pair_key(id(left), id(right))] = {merge_count++, id(left + right)};
  }

  /// Appends the word's tokens. The merge of lowest rank comes first, and of equal ones the leftmost; a heap
  /// over a linked list keeps that n log n.
  void encode(std::string_view word, Indices& tokens) const {
    struct Link {
      Index id, previous, next;  // a link that was merged into its neighbour has the id -1
    };
    if (const auto whole = whole_words.find(std::string(word)); whole != whole_words.end())
      return tokens.push_back(whole->second);
    std::vector<Link> links;
    for (const unsigned char byte : word) {
      // transformers too leaves out a byte that has no token.
      if (byte_ids[byte] >= 0)
        links.push_back({byte_ids[byte], std::ssize(links) - 1, std::ssize(links) + 1});
    }
    const Index length = std::ssize(links);
    const auto merge_at = [&](Index at) -> const Merge* {
      if (at < 0 || links[at].id < 0 || links[at].next == length) return nullptr;
      const auto found = merges.find(pair_key(links[at].id, links[links[at].next].id));
      return found == merges.end() ? nullptr : &found->second;
    };
    using Offer = std::pair<Index, Index>;  // rank and place
    std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
    const auto offer = [&](Index at) {
      if (const Merge* merge = merge_at(at)) offers.emplace(merge->rank, at);
    };
    for (Index at = 0; at < length; ++at) offer(at);
    while (!offers.empty()) {
      const auto [rank, at] = offers.top();
      offers.pop();
      const Merge* merge = merge_at(at);
      if (merge == nullptr || merge->rank != rank) continue;  // a neighbour has changed since
      Link& right = links[links[at].next];
      links[at] = {merge->result, links[at].previous, right.next};
      right.id = -1;
      if (right.next < length) links[right.next].previous = at;
      offer(links[at].previous);
      offer(at);
    }
    for (Index at = 0; at < length; at = links[at].next) tokens.push_back(links[at].id);
  }
};

}  // namespace attnpos::io::detail
