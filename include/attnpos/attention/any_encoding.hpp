#pragma once

#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "attnpos/attention/policy.hpp"
#include "attnpos/ops/ops.hpp"

namespace attnpos {
namespace detail {

/// One encoding in one layer, with its type erased. That costs an indirect call per layer and step, and lets
/// all encodings share one compiled attention.
template <class Backend>
struct EncodingPart {
  std::string name;
  Hooks hooks = Hooks::none;
  Positions takes = Positions::places;
  bool fades_in = false;

  virtual ~EncodingPart() = default;
  virtual Tensor<Backend> on_tokens(Hooks hook, const Tensor<Backend>& x,
                                    const Tokens<Backend>& tokens) const = 0;
  virtual Terms<Backend> score_terms(const ScoreInputs<Backend>& inputs) const = 0;
  virtual Blocks blocks(const ScoreInputs<Backend>& inputs) const = 0;
};

template <class Backend>
using EncodingParts = std::vector<std::shared_ptr<const EncodingPart<Backend>>>;

template <class Layer, class Backend>
class PartOf final : public EncodingPart<Backend> {
 public:
  template <class Encoding>
  PartOf(const Encoding& encoding, const EncodingScope<Backend>& scope) : layer_{encoding, scope} {}

  Tensor<Backend> on_tokens([[maybe_unused]] Hooks hook, const Tensor<Backend>& x,
                            [[maybe_unused]] const Tokens<Backend>& tokens) const override {
    if constexpr (EncodesInput<Layer, Backend>) {
      if (hook == Hooks::encode_input) return layer_.encode_input(x, tokens);
    }
    if constexpr (MakesFeatures<Layer, Backend>) {
      if (hook == Hooks::token_features) return layer_.token_features(x, tokens);
    }
    if constexpr (EncodesHeads<Layer, Backend>) {
      if (hook == Hooks::encode_heads) return layer_.encode_heads(x, tokens);
    }
    if constexpr (EncodesValues<Layer, Backend>) {
      if (hook == Hooks::encode_values) return layer_.encode_values(x, tokens);
    }
    return x;
  }

  Terms<Backend> score_terms([[maybe_unused]] const ScoreInputs<Backend>& inputs) const override {
    if constexpr (MakesTerms<Layer, Backend>) {
      return layer_.score_terms(inputs);
    } else {
      return {};
    }
  }

  Blocks blocks([[maybe_unused]] const ScoreInputs<Backend>& inputs) const override {
    if constexpr (AsksForBlocks<Layer, Backend>) {
      return layer_.blocks(inputs);
    } else {
      return Blocks::when(false);
    }
  }

 private:
  Layer layer_;
};

}  // namespace detail

/// Flattens an encoding, however composed, into the parts of one layer. An encoding made of others, like
/// Combine, has `add_parts(builder) const` in place of a Layer.
template <class Backend>
class EncodingBuilder {
 public:
  /// `layers` is the depth of the model, or 0 if unknown.
  EncodingBuilder(Scope<Backend> scope, const AttentionOptions& attention, Index layers)
      : scope_(std::move(scope)), attention_(attention), layers_(layers) {}

  template <class Encoding>
  void add(const Encoding& encoding) {
    if constexpr (detail::Composite<Encoding, Backend>) {
      encoding.add_parts(*this);
    } else if constexpr (detail::Leaf<Encoding, Backend>) {
      const std::string name = unique_name(Encoding::name);
      const EncodingScope<Backend> scope(scope_, name, attention_);
      if constexpr (requires { encoding.settings(); }) scope.model_wide().describe(encoding.settings());
      if (!due(name, scope, Encoding::hooks, detail::positions_taken<Encoding>())) return;
      keep(new detail::PartOf<detail::LayerOf<Encoding, Backend>, Backend>(encoding, scope), name,
           Encoding::hooks, detail::positions_taken<Encoding>());
    } else {
      detail::explain_policy<Encoding, Backend>();
    }
  }

  /// Adds `encoding` only where (layer + 1) % period == 0.
  template <class Encoding>
  void add_periodic(const Encoding& encoding, Index period) {
    const Index outer =
        std::exchange(period_, std::lcm(period_, checked_size("EveryKth: the period", period)));
    require(layers_ == 0 || period_ <= layers_, "EveryKth: a period of ", period_, " reaches none of ",
            layers_, " layers; a layer on its own needs AttentionOptions::layer");
    checked_size("EveryKth: the common period", period_);
    add(encoding);
    period_ = outer;
  }

  /// Adds `encoding` behind the layer's gate: see FadeIn.
  template <class Encoding>
  void add_fading(const Encoding& encoding) {
    const bool outer = std::exchange(fading_, true);
    add(encoding);
    fading_ = outer;
  }

  /// On a GPU, compiles the tile kernel for the rules of any two of these encodings.
  template <class... Encodings>
  static void fuse() {
#ifndef ATTNPOS_PRECOMPILED_CUDA  // such a file compiles no device code
    detail::fuse_rules<Backend, Encodings...>();
#endif
  }

  /// The layer's, for a combination that chooses its parts by them.
  const AttentionOptions& attention() const { return attention_; }

  bool detail_uses_positions() const { return uses_positions_; }

  detail::EncodingParts<Backend> detail_finish() {
    scope_.root().describe({{"encoding", names_}});
    return std::move(parts_);
  }

 private:
  [[gnu::noinline]] std::string unique_name(std::string_view given) {
    std::string name(given);
    if (const int seen = ++uses_[name]; seen > 1) name += std::to_string(seen);
    names_ += (names_.empty() ? "" : "+") + name;
    return name;
  }

  [[gnu::noinline]] bool due(const std::string& name, const EncodingScope<Backend>& scope, Hooks hooks,
                             Positions takes) {
    scope.model_wide().describe({{"period", period_}, {"fades_in", fading_}});
    uses_positions_ = uses_positions_ || (hooks != Hooks::none && takes != Positions::unused);
    require(period_ == 1 || !includes(hooks, Hooks::encode_input), name,
            " acts once, on the embeddings, and cannot skip layers");
    return (attention_.layer + 1) % period_ == 0;
  }

  /// Takes a plain pointer, so that no smart one is compiled for each encoding.
  [[gnu::noinline]] void keep(detail::EncodingPart<Backend>* part, const std::string& name, Hooks hooks,
                              Positions takes) {
    parts_.push_back(typename detail::EncodingParts<Backend>::value_type(part));
    part->name = name;
    part->hooks = hooks;
    part->takes = takes;
    part->fades_in = fading_;
  }

  Scope<Backend> scope_;
  AttentionOptions attention_;
  Index layers_;
  Index period_ = 1;
  bool fading_ = false;
  bool uses_positions_ = false;
  std::map<std::string, int> uses_;
  std::string names_;
  detail::EncodingParts<Backend> parts_;
};

/// Holds any encoding, for programs that choose one at run time: `Decoder<AnyEncoding<>> model(options,
/// CoPE<>{})`.
template <class Backend = Cpu<float>>
class AnyEncoding {
 public:
  template <class Encoding>
  requires(!std::is_same_v<Encoding, AnyEncoding>) AnyEncoding(Encoding encoding)
      : held_(static_cast<const Held*>(new HeldAs<Encoding>(std::move(encoding)))) {}

  void add_parts(EncodingBuilder<Backend>& builder) const { held_->add_to(builder); }

 private:
  struct Held {
    virtual ~Held() = default;
    virtual void add_to(EncodingBuilder<Backend>& builder) const = 0;
  };

  template <class Encoding>
  struct HeldAs final : Held {
    explicit HeldAs(Encoding given) : encoding(std::move(given)) {}
    void add_to(EncodingBuilder<Backend>& builder) const override { builder.add(encoding); }
    Encoding encoding;
  };

  std::shared_ptr<const Held> held_;
};

ATTNPOS_PRECOMPILE_CLASS(EncodingBuilder);

}  // namespace attnpos
