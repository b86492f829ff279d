#pragma once

#include <cmath>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "attnpos/attention/any_encoding.hpp"
#include "attnpos/attention/hook_call.hpp"

namespace attnpos::detail {

/// Asks an encoding's parts for their terms and runs the fused kernel, on all queries or block by block. It
/// owns what it needs, since the backward pass of a block may come after its layer is gone.
template <class Backend>
struct Scoring {
  Pass<Backend> pass;
  AttentionOptions options;
  EncodingParts<Backend> parts;
  std::vector<PerKey<Backend>> features;  // for each part
  std::string slot;                       // begins the layer's names in a cache
  Tensor<Backend> queries, encoded_queries, fresh_keys, keys, values;

  Tensor<Backend> run(const DropoutSite& site) && {
    Seen<Backend>* const seen = pass.seen ? &pass.seen->emplace_back() : nullptr;
    Blocks limits = Blocks::when(false);
    for_each_part([&](const EncodingPart<Backend>& part, const ScoreInputs<Backend>& inputs) {
      const Blocks own = part.blocks(inputs);
      require(own.pairs > 0 && own.span >= 0, part.name, " asks for blocks of ", own.pairs,
              " pairs and a span of ", own.span);
      limits = {smaller(limits.pairs, own.pairs), smaller(limits.span, own.span)};
    });
    const std::vector<Indices> blocks = cut(limits);
    if (blocks.size() <= 1) return attend({pass.tape, workspace_of(queries), site, pass.layout}, seen);
    return attend_by_blocks(blocks, site, seen);
  }

 private:
  template <class Visit>
  void for_each_part(const Visit& visit) const {
    ScoreInputs<Backend> inputs{
        {pass.tape, options}, pass.layout, options.score_scale.value_or(1), queries, keys, values, {},
        encoded_queries};
    for (std::size_t n = 0; n < parts.size(); ++n) {
      if (!includes(parts[n]->hooks, Hooks::score_terms)) continue;
      HookCall<Backend> call(pass, parts[n]->name, slot + parts[n]->name, false, features[n], fresh_keys,
                             parts[n]->takes);
      inputs.features = features[n].all;
      inputs.detail_source = &call;
      visit(*parts[n], inputs);
    }
  }

  Tensor<Backend> attend(const DropoutKeys<Backend>& dropout, Seen<Backend>* seen) const {
    FusedAttention<Backend> call{pass.layout,
                                 options.heads,
                                 options.head_size,
                                 {options.causal, options.window},
                                 options.score_scale.value_or(1),
                                 encoded_queries,
                                 keys,
                                 values,
                                 {},
                                 dropout};
    for_each_part([&](const EncodingPart<Backend>& part, const ScoreInputs<Backend>& inputs) {
      for (auto& term : part.score_terms(inputs)) call.terms.push_back(std::move(term));
    });
    const auto is_rule = [](const Term<Backend>& term) { return term.data.form.rule.rule != nullptr; };
    if ((pass.key_positions || pass.query_positions) &&
        std::any_of(call.terms.begin(), call.terms.end(), is_rule)) {
      call.query_positions = pass.positions_of_queries();
      call.key_positions = pass.positions_of_keys();
    }
    return std::move(call).run(seen);
  }

  /// Each block's query rows. It takes from every sequence, so that threads and positions are shared.
  std::vector<Indices> cut(Blocks limits) const {
    if (limits.pairs == Blocks::unlimited && limits.span == Blocks{}.span) return {};
    constexpr Index least_queries = 8;
    const Layout& layout = pass.layout;
    Index most = larger(least_queries, limits.pairs / larger<Index>(layout.key_rows(), 1));
    if (options.window > 0) {  // n queries in a row then see fewer than n + 2 window keys
      const auto reach = static_cast<double>(options.window);
      const double each =
          static_cast<double>(limits.pairs) / static_cast<double>(larger<Index>(layout.sequences(), 1));
      most = larger(most, static_cast<Index>(std::sqrt(reach * reach + each) - reach));
    }
    const std::vector<double> positions = pass.positions_of_queries();
    std::vector<Indices> blocks;
    for (Index s = 0; s < layout.sequences(); ++s) {
      const Index end = layout.query_offsets()[s + 1];
      for (Index row = layout.query_offsets()[s], block = 0; row < end; ++block) {
        if (block == std::ssize(blocks)) blocks.emplace_back();
        double low = positions[row];
        double high = low;
        for (Index count = 0; row < end && count < most; ++row, ++count) {
          low = smaller(low, positions[row]);
          high = larger(high, positions[row]);
          if (high - low > limits.span) break;
          blocks[block].push_back(row);
        }
      }
    }
    return blocks;
  }

  Pass<Backend> pass_over(const Indices& rows) const {
    Pass<Backend> own = pass;
    own.layout = pass.layout.select(rows);
    if (!pass.query_positions) return own;
    own.query_positions.emplace();
    for (const Index row : rows) own.query_positions->push_back((*pass.query_positions)[row]);
    return own;
  }

  Scoring only(const Indices& rows) const {
    return {pass_over(rows),
            options,
            parts,
            features,
            slot,
            take_rows(queries, rows),
            take_rows(encoded_queries, rows),
            fresh_keys,
            keys,
            values};
  }

  Tensor<Backend> attend_by_blocks(const std::vector<Indices>& blocks, const DropoutSite& site,
                                   Seen<Backend>* seen) const {
    const auto all = std::make_shared<const Scoring>(*this);
    std::vector<Tensor<Backend>> outputs;
    Indices order(static_cast<std::size_t>(queries.rows()));
    Index done = 0;
    for (const Indices& rows : blocks) {
      const DropoutKeys<Backend> dropout(pass.tape, workspace_of(queries), site, pass.layout.select(rows));
      const auto own = seen != nullptr ? std::make_shared<Seen<Backend>>() : nullptr;
      outputs.push_back(recomputed<Backend>(detail_recording(pass.tape), [all, rows, dropout, own] {
        return all->only(rows).attend(dropout, own.get());
      }));
      if (seen != nullptr) reveal(*own, rows, *seen);
      for (const Index row : rows) order[row] = done++;
    }
    return take_rows(stacked(outputs), order);
  }

  /// By halves, so that many blocks are not copied many times.
  static Tensor<Backend> stacked(std::span<const Tensor<Backend>> pieces) {
    const std::size_t half = pieces.size() / 2;
    return half == 0 ? pieces[0] : stack_rows(stacked(pieces.first(half)), stacked(pieces.subspan(half)));
  }

  void reveal(const Seen<Backend>& block, const Indices& rows, Seen<Backend>& whole) const {
    const auto workspace = workspace_of(queries);
    Indices to;
    for (Index head = 0; head < options.heads; ++head) {
      for (const Index row : rows) to.push_back(head * queries.rows() + row);
    }
    const auto add = [&](const Values<Backend>& part, Values<Backend>& all) {
      if (!part) return;
      if (!all) all = workspace.zeros(options.heads * queries.rows(), part.cols);
      Backend::scatter_rows(workspace, all.view(), workspace.upload(to).view(), part.view());
    };
    add(block.weights, whole.weights);
    add(block.gates, whole.gates);
    add(block.positions, whole.positions);
  }
};

}  // namespace attnpos::detail
