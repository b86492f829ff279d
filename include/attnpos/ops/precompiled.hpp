#pragma once

#include "attnpos/backend/precompiled.hpp"
#include "attnpos/ops/activation.hpp"
#include "attnpos/ops/binary.hpp"
#include "attnpos/ops/broadcast.hpp"
#include "attnpos/ops/cross_entropy.hpp"
#include "attnpos/ops/custom.hpp"
#include "attnpos/ops/dropout.hpp"
#include "attnpos/ops/layer_norm.hpp"
#include "attnpos/ops/layers.hpp"
#include "attnpos/ops/linear.hpp"
#include "attnpos/ops/rearrange.hpp"
#include "attnpos/ops/rotate.hpp"
#include "attnpos/ops/running_sum.hpp"
#include "attnpos/ops/score_rule.hpp"
#include "attnpos/ops/select.hpp"
#include "attnpos/ops/softmax.hpp"
#include "attnpos/ops/sums.hpp"
#include "attnpos/ops/unary.hpp"

// The operations that attnpos::kernels holds, and their element functions. The project's CUDA programs cannot
// compile a missing element function themselves, so it shows there as an undefined reference to `for_each`.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are keywords and types
#define ATTNPOS_OPERATIONS(PREFIX, B, ...)                                                               \
  PREFIX Tensor<B> exp(const Tensor<B>&);                                                                \
  PREFIX Tensor<B> log(const Tensor<B>&);                                                                \
  PREFIX Tensor<B> abs(const Tensor<B>&);                                                                \
  PREFIX Tensor<B> sin(const Tensor<B>&);                                                                \
  PREFIX Tensor<B> cos(const Tensor<B>&);                                                                \
  PREFIX Tensor<B> tanh(const Tensor<B>&);                                                               \
  PREFIX Tensor<B> sigmoid(const Tensor<B>&);                                                            \
  PREFIX Tensor<B> softplus(const Tensor<B>&);                                                           \
  PREFIX Tensor<B> transpose(const Tensor<B>&);                                                          \
  PREFIX Tensor<B> sum(const Tensor<B>&);                                                                \
  PREFIX Tensor<B> operator-(const Tensor<B>&);                                                          \
  PREFIX Tensor<B> operator+(const Tensor<B>&, const Tensor<B>&);                                        \
  PREFIX Tensor<B> operator-(const Tensor<B>&, const Tensor<B>&);                                        \
  PREFIX Tensor<B> operator*(const Tensor<B>&, const Tensor<B>&);                                        \
  PREFIX Tensor<B> operator/(const Tensor<B>&, const Tensor<B>&);                                        \
  PREFIX Tensor<B> maximum(const Tensor<B>&, const Tensor<B>&);                                          \
  PREFIX Tensor<B> minimum(const Tensor<B>&, const Tensor<B>&);                                          \
  PREFIX Tensor<B> matmul(const Tensor<B>&, const Tensor<B>&);                                           \
  PREFIX Tensor<B> matmul_transposed(const Tensor<B>&, const Tensor<B>&);                                \
  PREFIX Tensor<B> stack_rows(const Tensor<B>&, const Tensor<B>&);                                       \
  PREFIX Tensor<B> operator+(const Tensor<B>&, double);                                                  \
  PREFIX Tensor<B> operator*(const Tensor<B>&, double);                                                  \
  PREFIX Tensor<B> pow(const Tensor<B>&, double);                                                        \
  PREFIX Tensor<B> operator-(double, const Tensor<B>&);                                                  \
  PREFIX Tensor<B> sum(const Tensor<B>&, int);                                                           \
  PREFIX Tensor<B> activate(const Tensor<B>&, Activation);                                               \
  PREFIX Tensor<B> linear(const Tensor<B>&, const Tensor<B>&, const Tensor<B>&, Index);                  \
  PREFIX Tensor<B> take_rows(const Tensor<B>&, const Indices&);                                          \
  PREFIX Tensor<B> segment_sum(const Tensor<B>&, const Indices&, Index);                                 \
  PREFIX Tensor<B> slice(const Tensor<B>&, Index, Index, Shape);                                         \
  PREFIX Tensor<B> reshape(const Tensor<B>&, Shape);                                                     \
  PREFIX Tensor<B> join_columns(const Tensor<B>&, const Tensor<B>&, Index);                              \
  PREFIX Tensor<B> layer_norm(const Tensor<B>&, const Tensor<B>&, const Tensor<B>&, double);             \
  PREFIX Tensor<B> rms_norm(const Tensor<B>&, const Tensor<B>&, double);                                 \
  PREFIX Tensor<B> softmax(const Tensor<B>&, Index);                                                     \
  PREFIX Tensor<B> running_sum(const Tensor<B>&, const Layout&);                                         \
  PREFIX Tensor<B> cross_entropy_per_row(const Tensor<B>&, const Indices&);                              \
  PREFIX Tensor<B> cross_entropy(const Tensor<B>&, const Indices&, double);                              \
  PREFIX Tensor<B> projected_cross_entropy(const Tensor<B>&, const Tensor<B>&, const Indices&, Index);   \
  PREFIX Tensor<B> dropout(const Tape<B>&, const Tensor<B>&, const DropoutSite&, const Layout&);         \
  PREFIX Tensor<B> rotate(const Tensor<B>&, const Waves<B>&, const RotateOptions&);                      \
  PREFIX Tensor<B> rotate(const Tensor<B>&, const Tensor<B>&, const RotateOptions&);                     \
  PREFIX Waves<B> position_waves(const Tape<B>&, const std::vector<double>&, const std::vector<double>&, \
                                 double);                                                                \
  PREFIX class Tensor<B>;                                                                                \
  PREFIX class Parameters<B>;                                                                            \
  PREFIX class Scope<B>;                                                                                 \
  PREFIX class Tape<B>;                                                                                  \
  PREFIX class Linear<B>;                                                                                \
  PREFIX class detail::Workspace<B>

#define ATTNPOS_ELEMENT(PREFIX, B, ...) PREFIX void B::for_each(Index, Index, const detail::__VA_ARGS__&)
#define ATTNPOS_ELEMENTS(PREFIX, B, ...)                       \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyUnary<B, detail::Exp>);      \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyUnary<B, detail::Log>);      \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyUnary<B, detail::Abs>);      \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyUnary<B, detail::Sin>);      \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyUnary<B, detail::Cos>);      \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyUnary<B, detail::Tanh>);     \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyUnary<B, detail::Sigmoid>);  \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyUnary<B, detail::Softplus>); \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyUnary<B, detail::Affine>);   \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyUnary<B, detail::Power>);    \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyBinary<B, detail::Plus>);    \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyBinary<B, detail::Minus>);   \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyBinary<B, detail::Times>);   \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyBinary<B, detail::Over>);    \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyBinary<B, detail::Maximum>); \
  ATTNPOS_ELEMENT(PREFIX, B, ApplyBinary<B, detail::Minimum>); \
  ATTNPOS_ELEMENT(PREFIX, B, Compare<B>);                      \
  ATTNPOS_ELEMENT(PREFIX, B, Choose<B>);                       \
  ATTNPOS_ELEMENT(PREFIX, B, RowPeak<B>);                      \
  ATTNPOS_ELEMENT(PREFIX, B, RunningSum<B>);                   \
  ATTNPOS_ELEMENT(PREFIX, B, WaveGradient<B>);                 \
  ATTNPOS_ELEMENT(PREFIX, B, Repeat<B>);                       \
  ATTNPOS_ELEMENT(PREFIX, B, SumColumns<B>);                   \
  ATTNPOS_ELEMENT(PREFIX, B, TakeRows<B>);                     \
  ATTNPOS_ELEMENT(PREFIX, B, Transpose<B>);                    \
  ATTNPOS_ELEMENT(PREFIX, B, Drop<B>);                         \
  ATTNPOS_ELEMENT(PREFIX, B, FillWaves<B>);                    \
  ATTNPOS_ELEMENT(PREFIX, B, Rotate<B>)
// NOLINTEND(bugprone-macro-parentheses)

namespace attnpos {
ATTNPOS_DECLARE_PRECOMPILED(ATTNPOS_ELEMENTS, );
ATTNPOS_PRECOMPILE(ATTNPOS_OPERATIONS, );
}  // namespace attnpos
