#pragma once

#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "attnpos/attention/policy.hpp"
#include "attnpos/backend/cpu.hpp"

namespace attnpos {
namespace detail {

/// One encoding in one layer, with its type erased; a hook that it lacks is empty. That costs an
/// indirect call per layer and step, and lets all encodings share one compiled attention.
template <class Backend>
struct EncodingPart {
  using TokenHook = std::function<Tensor<Backend>(const Tensor<Backend>&, const Tokens<Backend>&)>;

  std::string name;
  TokenHook encode_input = {};
  TokenHook token_features = {};
  TokenHook encode_heads = {};
  std::function<Terms<Backend>(const ScoreInputs<Backend>&)> score_terms = {};
};

/// Flattens an encoding, however composed, into the parts of one layer.
template <class Backend>
class EncodingBuilder {
 public:
  EncodingBuilder(Scope<Backend> scope, const AttentionOptions& attention, Index layers)
      : scope_(std::move(scope)), attention_(attention), layers_(layers) {}

  template <class Encoding>
  void add(const Encoding& encoding) {
    if constexpr (Composite<Encoding, Backend>) {
      encoding.add_parts(*this);
    } else if constexpr (Leaf<Encoding, Backend>) {
      add_leaf(encoding);
    } else {
      explain_policy<Encoding, Backend>();
    }
  }

  /// Adds `encoding` only where (layer + 1) % period == 0.
  template <class Encoding>
  void add_periodic(const Encoding& encoding, Index period) {
    require(period > 0, "EveryKth: the period must be positive, got ", period);
    const Index outer = std::exchange(period_, std::lcm(period_, period));
    require(layers_ == 0 || period_ <= layers_, "EveryKth: a period of ", period_, " reaches none of ",
            layers_, " layers");
    add(encoding);
    period_ = outer;
  }

  std::vector<EncodingPart<Backend>> finish() {
    scope_.root().describe({{"encoding", names_}});
    return std::move(parts_);
  }

 private:
  template <class Encoding>
  void add_leaf(const Encoding& encoding) {
    std::string name(Encoding::name);
    if (const int seen = ++uses_[name]; seen > 1) name += std::to_string(seen);
    names_ += (names_.empty() ? "" : "+") + name;
    const EncodingScope<Backend> scope(scope_, name, attention_);
    if constexpr (requires { encoding.settings(); }) scope.model_wide().describe(encoding.settings());
    scope.model_wide().describe({{"period", period_}});
    require(period_ == 1 || !includes(Encoding::hooks, Hooks::encode_input), name,
            " acts once, on the embeddings, and cannot skip layers");
    if ((attention_.layer + 1) % period_ != 0) return;

    using Layer = LayerOf<Encoding, Backend>;
    const std::shared_ptr<const Layer> layer(new Layer{encoding, scope});
    EncodingPart<Backend>& part = parts_.emplace_back(EncodingPart<Backend>{name});
    if constexpr (EncodesInput<Layer, Backend>)
      part.encode_input = [layer](const auto& x, const auto& tokens) {
        return layer->encode_input(x, tokens);
      };
    if constexpr (MakesFeatures<Layer, Backend>)
      part.token_features = [layer](const auto& x, const auto& tokens) {
        return layer->token_features(x, tokens);
      };
    if constexpr (EncodesHeads<Layer, Backend>)
      part.encode_heads = [layer](const auto& x, const auto& tokens) {
        return layer->encode_heads(x, tokens);
      };
    if constexpr (MakesTerms<Layer, Backend>)
      part.score_terms = [layer](const auto& inputs) { return layer->score_terms(inputs); };
  }

  Scope<Backend> scope_;
  AttentionOptions attention_;
  Index layers_;  // 0: unknown
  Index period_ = 1;
  std::map<std::string, int> uses_;
  std::string names_;
  std::vector<EncodingPart<Backend>> parts_;
};

}  // namespace detail

/// Holds any encoding, for programs that choose one at run time: `Decoder<AnyEncoding<>> model(options,
/// CoPE<>{})`.
template <class Backend = Cpu<float>>
class AnyEncoding {
 public:
  template <class Encoding>
  requires(!std::is_same_v<Encoding, AnyEncoding>) AnyEncoding(Encoding encoding)
      : add_([encoding = std::move(encoding)](detail::EncodingBuilder<Backend>& builder) {
          builder.add(encoding);
        }) {}

  void add_parts(detail::EncodingBuilder<Backend>& builder) const { add_(builder); }

 private:
  std::function<void(detail::EncodingBuilder<Backend>&)> add_;
};

}  // namespace attnpos
