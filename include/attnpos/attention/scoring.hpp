#pragma once

#include <cmath>
#include <memory>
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
    if (blocks.size() <= 1) return attend(masks(site), seen);
    return attend_by_blocks(blocks, site, seen);
  }

 private:
  DropoutKeys<Backend> masks(const DropoutSite& site) const {
    return {pass.tape, workspace_of(queries), site, pass.layout};
  }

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
    const auto is_rule = [](const Term<Backend>& term) { return term.data.rule != nullptr; };
    if ((pass.key_positions || pass.query_positions) &&
        std::any_of(call.terms.begin(), call.terms.end(), is_rule)) {
      call.query_positions = in_two_parts(pass.positions_of_queries());
      call.key_positions = in_two_parts(pass.positions_of_keys());
    }
    return std::move(call).run(seen);
  }

  /// Each position rounded, and then what the rounding lost.
  Values<Backend> in_two_parts(const std::vector<double>& positions) const {
    using Scalar = typename Backend::Scalar;
    std::vector<Scalar> both(2 * positions.size());
    for (std::size_t n = 0; n < positions.size(); ++n) {
      const volatile auto rounded =
          static_cast<Scalar>(positions[n]);  // -ffast-math may not undo the rounding
      both[n] = rounded;
      both[positions.size() + n] = static_cast<Scalar>(positions[n] - static_cast<double>(rounded));
    }
    return workspace_of(queries).upload(both.data(), 2, std::ssize(positions));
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

  Scoring only(const Indices& rows) const {
    Scoring block = *this;
    block.pass.layout = pass.layout.select(rows);
    if (pass.query_positions) {
      block.pass.query_positions.emplace();
      for (const Index row : rows) block.pass.query_positions->push_back((*pass.query_positions)[row]);
    }
    block.queries = take_rows(queries, rows);
    block.encoded_queries = take_rows(encoded_queries, rows);
    return block;
  }

  Tensor<Backend> attend_by_blocks(const std::vector<Indices>& blocks, const DropoutSite& site,
                                   Seen<Backend>* seen) const {
    auto& steps = detail_state(pass.tape.constant(queries)).recording->backward_steps;
    const std::size_t recorded = steps.size();
    std::vector<Tensor<Backend>> outputs;
    std::vector<DropoutKeys<Backend>> dropouts;
    for (const Indices& rows : blocks) {
      const Scoring block = only(rows);
      Seen<Backend> own;
      outputs.push_back(
          block.attend(dropouts.emplace_back(block.masks(site)), seen != nullptr ? &own : nullptr));
      steps.resize(recorded);  // and with them goes all that the block computed
      if (seen != nullptr) reveal(own, rows, *seen);
    }

    const auto stacked = result(outputs, {queries.rows(), outputs[0].cols()});
    Indices order(static_cast<std::size_t>(queries.rows()));
    Index done = 0;
    for (std::size_t n = 0; n < blocks.size(); ++n) {
      Backend::copy(write(stacked).row_range({done, done + outputs[n].rows()}), read(outputs[n]));
      for (const Index row : blocks[n]) order[row] = done++;
    }
    // Each of these steps records its block anew, and the tape runs those steps before the next of these.
    on_backward(stacked, [&steps, blocks, dropouts,
                          all = std::make_shared<const Scoring>(*this)](const Values<Backend>& gradient) {
      Index first = 0;
      for (std::size_t n = 0; n < blocks.size(); first += std::ssize(blocks[n++])) {
        steps.emplace_back([all, gradient, first, rows = blocks[n], dropout = dropouts[n]] {
          const auto output = all->only(rows).attend(dropout, nullptr);
          if (output.tracked())
            Backend::copy(gradient_sum(output), gradient.view().row_range({first, first + output.rows()}));
        });
      }
    });
    return take_rows(stacked, order);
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
