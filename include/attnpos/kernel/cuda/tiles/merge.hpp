#pragma once

#include <cmath>

#include "attnpos/kernel/cuda/tiles/call.hpp"
#include "attnpos/kernel/cuda/transfers.hpp"

namespace attnpos::detail::gpu {

/// Joins the outputs of the blocks that split a query's keys. A row is one of a sequence's queries in one
/// head.
struct MergeSplits {
  Spans queries;
  int heads, splits;
  bool divides;
  Strided parts;
  Index split_stride;
  const SavedSoftmax* softmax;
  kernel::MutableView output;
  Strided lse;

  ATTNPOS_HOST_DEVICE void operator()(Index row, Index c) const {
    const Index head = row % heads, query = row / heads % queries.most;
    const Span span = queries.of(row / heads / queries.most);
    if (query >= span.count) return;
    const SavedSoftmax* const own = softmax + ((span.number + query) * heads + head) * splits;
    const float* const part = parts.start<float>(span, static_cast<int>(head)) + query * parts.token + c;
    float row_max = own[0].row_max, total = 0, sum = 0;
    for (int n = 1; n < splits; ++n) row_max = larger(row_max, own[n].row_max);
    for (int n = 0; n < splits; ++n) {
      const float factor = std::exp(own[n].row_max - row_max);
      total += factor * own[n].row_sum;
      sum += factor * part[n * split_stride];
    }
    if (c == 0 && lse.data != nullptr)
      lse.start<float>(span, static_cast<int>(head))[query * lse.token] = log_sum_exp(row_max, total);
    const kernel::Axes& strides = output.strides;
    store_numbers<float>(
        output.data, output.type,
        span.batch * strides.batch + head * strides.heads + (span.first + query) * strides.tokens + c,
        {divides && total != 0 ? sum / total : sum});
  }
};

}  // namespace attnpos::detail::gpu
