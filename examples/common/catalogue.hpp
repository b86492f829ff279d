#pragma once

#include <functional>
#include <string>
#include <vector>

#include "attnpos/attention/any_encoding.hpp"
#include "common/backend.hpp"
#include "common/flags.hpp"
#include "common/variant.hpp"

namespace attnpos::examples {

using Encoding = AnyEncoding<Backend>;

/// What the encodings need to know, from an experiment's flags and data.
struct EncodingSizes {
  Index tokens = 0;  // of the longest input
  Index head_size = 0;
  Index cope_positions = 64;
  bool cope_scaled = true;
  Index cope_every = 1;
  bool cope_share_layers = false;
  Index relative_positions = 0;  // 0: `tokens`
  bool relative_share_layers = false;
  double rope_factor = 2;
};

/// A name on the command line, and the type that it stands for.
struct CatalogueEntry {
  std::string name;
  std::function<Encoding(const Variant&, const EncodingSizes&)> make;
  std::string default_sharing = {};  // empty: it has no per-layer parameters
  bool has_forms = false;
};

class Catalogue {
 public:
  static Catalogue for_sequences();
  static Catalogue for_grids();

  void add(CatalogueEntry entry) { entries_.push_back(std::move(entry)); }
  Words names() const;

  /// Every distinct combination of the listed encodings, sharings and forms.
  std::vector<Variant> variants(const CommonFlags& flags) const;
  Encoding make(const Variant& variant, const EncodingSizes& sizes) const;

 private:
  static Catalogue for_all();
  std::vector<const CatalogueEntry*> parts(const std::string& encoding) const;

  std::vector<CatalogueEntry> entries_;
};

}  // namespace attnpos::examples
