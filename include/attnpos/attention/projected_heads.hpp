#pragma once

#include "attnpos/attention/heads.hpp"
#include "attnpos/ops/ops.hpp"

namespace attnpos::detail {

/// Heads with their four projections.
template <class Backend>
class ProjectedHeads {
 public:
  /// Keys and values come from an input of `key_width` columns; 0: the layer's width.
  [[gnu::noinline]] ProjectedHeads(const Scope<Backend>& scope, const AttentionOptions& options,
                                   const AnyEncoding<Backend>& encoding, Index layers, Index key_width = 0)
      : heads_(scope, options, encoding, layers),
        query_(scope.child("query"), projection(0, heads_.options().heads)),
        key_(scope.child("key"), projection(key_width, heads_.options().kv_heads)),
        value_(scope.child("value"), projection(key_width, heads_.options().kv_heads)),
        output_(scope.child("output"),
                {heads_.options().heads * heads_.options().head_size, heads_.options().width, options.bias}) {
  }

  const Heads<Backend>& heads() const { return heads_; }

  [[gnu::noinline]] Tensor<Backend> operator()(const Pass<Backend>& pass, const Tensor<Backend>& query_input,
                                               const Tensor<Backend>& key_input) const {
    // In statements, since the order of the operations decides the rounding of the input's gradient.
    const auto queries = query_(pass.tape, query_input);
    const auto keys = key_(pass.tape, key_input);
    const auto values = value_(pass.tape, key_input);
    return output_(pass.tape, heads_.attend(pass, queries, keys, values, key_input));
  }

  /// The pass's queries attend to its context, or to the one in its cache.
  Tensor<Backend> across(const Pass<Backend>& pass, const Tensor<Backend>& query_input,
                         std::vector<Seen<Backend>>* seen = nullptr) const {
    const Index layer = heads_.options().layer;
    require(pass.cache ? pass.cache->contexts.contains(layer) : pass.context != nullptr,
            "cross-attention needs a context: give one to forward, or with a cache call remember first");
    const Context<Backend> context =
        pass.cache ? pass.cache->contexts.at(layer) : project(pass.tape, *pass.context);
    Pass<Backend> other = pass.across(context);
    other.seen = seen;
    return output_(pass.tape, heads_.attend(other, query_(pass.tape, query_input), context.keys,
                                            context.values, context.input));
  }

  /// The context with its keys and values, on no tape: as a cache keeps it.
  Context<Backend> for_cache(Tape<Backend>& tape, const Context<Backend>& given) const {
    require(given.lengths.size() == 1, "a cache serves one sequence, but the context has ",
            given.lengths.size());
    Context<Backend> context = project(tape, given);
    for (Tensor<Backend>* part : {&context.input, &context.keys, &context.values})
      *part = constant<Backend>(detail_state(*part).values);
    return context;
  }

 private:
  LinearOptions projection(Index width, Index heads) const {
    const AttentionOptions& o = heads_.options();
    return {width != 0 ? width : o.width, heads * o.head_size, o.bias};
  }

  Context<Backend> project(Tape<Backend>& tape, Context<Backend> context) const {
    context.keys = key_(tape, context.input);
    context.values = value_(tape, context.input);
    return context;
  }

  Heads<Backend> heads_;
  Linear<Backend> query_, key_, value_, output_;
};

ATTNPOS_PRECOMPILE_CLASS(ProjectedHeads);

}  // namespace attnpos::detail
