#include "common/catalogue.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "attnpos/attnpos.hpp"

namespace attnpos::examples {
namespace {

template <class Policy>
CatalogueEntry plain(const std::string& name, Policy policy) {
  return {name, [policy](const Variant&, const EncodingSizes&) { return policy; }};
}

/// `make(sharing, sizes)` is called with SharedHeads{} or PerHead{}.
template <class Make>
CatalogueEntry shareable(const std::string& name, std::string_view default_sharing, Make make) {
  return {name,
          [make](const Variant& variant, const EncodingSizes& sizes) {
            return variant.sharing == PerHead::name ? Encoding(make(PerHead{}, sizes))
                                                    : Encoding(make(SharedHeads{}, sizes));
          },
          std::string(default_sharing)};
}

template <template <class, class> class Function>
CatalogueEntry of_distance(const std::string& name) {
  const auto vector = shareable(name, SharedHeads::name, []<class Sharing>(Sharing, const EncodingSizes&) {
    return Function<Sharing, VectorForm>{};
  });
  const auto scalar = shareable(name, SharedHeads::name, []<class Sharing>(Sharing, const EncodingSizes&) {
    return Function<Sharing, ScalarForm>{};
  });
  return {name,
          [=](const Variant& variant, const EncodingSizes& sizes) {
            return (variant.form == ScalarForm::name ? scalar : vector).make(variant, sizes);
          },
          vector.default_sharing, true};
}

template <class Tables>
CatalogueEntry relative(const std::string& name) {
  return shareable(name, SharedHeads::name, []<class Sharing>(Sharing, const EncodingSizes& s) {
    return Relative<Sharing, Tables>{s.relative_positions > 0 ? s.relative_positions : s.tokens,
                                     s.relative_share_layers};
  });
}

template <class Gates>
CatalogueEntry cope(const std::string& name) {
  return shareable(name, SharedHeads::name, []<class Sharing>(Sharing, const EncodingSizes& s) {
    return EveryKth<CoPE<Sharing, Gates>>{s.cope_every,
                                          {s.cope_positions, s.cope_scaled, s.cope_share_layers}};
  });
}

CatalogueEntry scaled_rope(const std::string& name, RopeScaling scaling, bool truncate = true) {
  return {name, [=](const Variant&, const EncodingSizes& s) {
            return RoPE<>{.scaling = scaling,
                          .factor = s.rope_factor,
                          .original_length =
                              static_cast<Index>(std::ceil(static_cast<double>(s.tokens) / s.rope_factor)),
                          .truncate = truncate};
          }};
}

}  // namespace

Catalogue Catalogue::for_all() {
  Catalogue all;
  all.entries_ = {
      plain("none", NoEncoding{}),
      {"learned", [](const Variant&, const EncodingSizes& s) { return LearnedAbsolute{s.tokens}; }},
      plain("sinusoidal", Sinusoidal{}),
      relative<KeysOnly>("relative"),
      relative<KeysAndValues>("relative-values"),
      of_distance<DistanceMlp>("general"),
      of_distance<DistanceDecay>("decay"),
      of_distance<DistanceRatio>("ratio"),
      plain("alibi", ALiBi{}),
      cope<KeyGates>("cope"),
      cope<SeparateKeyGates>("cope-separate-keys"),
      cope<ValueGates>("cope-value-gates"),
      plain("soft-cap", SoftCap{5}),
      plain("sink", Sink{}),
      plain("scalable-softmax", ScalableSoftmax{}),
      shareable("kerple", PerHead::name,
                []<class Sharing>(Sharing, const EncodingSizes&) { return Kerple<Sharing>{}; }),
      shareable("kerple-power", PerHead::name,
                []<class Sharing>(Sharing, const EncodingSizes&) { return Kerple<Sharing, PowerKernel>{}; })};
  return all;
}

Catalogue Catalogue::for_grids() {
  Catalogue all = for_all();
  all.add(plain("rope", AxialRoPE<>{}));
  all.add(plain("rope-mixed", RoPEMixed{}));
  return all;
}

Catalogue Catalogue::for_sequences() {
  Catalogue all = for_all();

  all.add({"cope-slope",
           [](const Variant&, const EncodingSizes& s) { return EveryKth<CoPESlope<>>{s.cope_every}; }});
  all.add(shareable("t5", PerHead::name,
                    []<class Sharing>(Sharing, const EncodingSizes&) { return T5Bias<Sharing>{}; }));
  all.add(shareable("fire", PerHead::name,
                    []<class Sharing>(Sharing, const EncodingSizes&) { return Fire<Sharing>{}; }));
  all.add(shareable("forgetting", PerHead::name,
                    []<class Sharing>(Sharing, const EncodingSizes&) { return Forgetting<Sharing>{}; }));
  all.add(plain("rope", RoPE<>{}));
  all.add(plain("rope-halves", RoPE<Halves>{}));
  all.add({"rope-partial", [](const Variant&, const EncodingSizes& s) {
             return RoPE<>{.rotary_size = 2 * divide_up(s.head_size / 2, 2)};
           }});
  all.add(scaled_rope("rope-linear", RopeScaling::linear));
  all.add(scaled_rope("rope-ntk", RopeScaling::ntk));
  all.add(scaled_rope("rope-yarn", RopeScaling::yarn));
  all.add(scaled_rope("rope-yarn-unrounded", RopeScaling::yarn, false));
  all.add(scaled_rope("rope-llama3", RopeScaling::llama3));
  all.add(plain("p-rope", RoPE<>{.turning_share = 0.75}));
  all.add(plain("xpos", XPos{}));
  all.add(plain("pope", PoPE{}));
  all.add(plain("selective-rope", SelectiveRoPE{}));
  all.add(plain("stick-breaking", StickBreaking{}));
  all.add(plain("stick-breaking-remainder", StickBreaking{.remainder = true}));
  all.add(plain("threshold", ThresholdRelative{}));
  all.add(plain("path", PaTH{}));
  all.add(plain("transformer-xl", TransformerXL{}));
  all.add(plain("deberta", DeBERTa{}));
  all.add(plain("dape", DAPE<>{}));
  all.add(plain("dape-kerple", DAPE<Kerple<>>{}));
  return all;
}

Words Catalogue::names() const {
  Words names;
  for (const CatalogueEntry& entry : entries_) names.push_back(entry.name);
  return names;
}

std::vector<const CatalogueEntry*> Catalogue::parts(const std::string& encoding) const {
  std::vector<const CatalogueEntry*> found;
  std::istringstream stream(encoding + "+");
  for (std::string name; std::getline(stream, name, '+');) {
    const auto entry = std::find_if(entries_.begin(), entries_.end(),
                                    [&](const CatalogueEntry& e) { return e.name == name; });
    require(entry != entries_.end(),
            fmt::format("--encoding: \"{}\" is not one of {}", name, fmt::join(names(), ", ")));
    found.push_back(&*entry);
  }
  return found;
}

std::vector<Variant> Catalogue::variants(const CommonFlags& flags) const {
  std::vector<Variant> all;
  for (const std::string& encoding : flags.encodings) {
    Words sharings{""};
    Words forms{""};
    for (const CatalogueEntry* part : parts(encoding)) {
      if (sharings.front().empty() && !part->default_sharing.empty())
        sharings = flags.sharings.empty() ? Words{part->default_sharing} : flags.sharings;
      if (part->has_forms) forms = flags.forms;
    }
    for (const std::string& form : forms) {
      for (const std::string& sharing : sharings) {
        const Variant variant{encoding, sharing, form};
        if (std::find(all.begin(), all.end(), variant) == all.end()) all.push_back(variant);
      }
    }
  }
  const auto unused = [&](std::string Variant::*part) {
    return std::all_of(all.begin(), all.end(),
                       [&](const Variant& variant) { return (variant.*part).empty(); });
  };
  if (!flags.sharings.empty() && unused(&Variant::sharing))
    say("--sharing applies to none of these encodings");
  if (flags.forms != Words{"vector"} && unused(&Variant::form))
    say("--form applies to none of these encodings");
  return all;
}

Encoding Catalogue::make(const Variant& variant, const EncodingSizes& sizes) const {
  CombineAny<Backend> joined;
  for (const CatalogueEntry* part : parts(variant.encoding))
    joined.parts.push_back(part->make(variant, sizes));
  return joined;
}

}  // namespace attnpos::examples
