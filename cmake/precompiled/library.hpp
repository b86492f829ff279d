#pragma once

// The project's own programs include this first. They then compile none of what it lists: library.cpp does
// that once for each backend.
#include "attnpos/backend/cuda.hpp"
#include "attnpos/models/stack.hpp"
#include "attnpos/train/trainer.hpp"
#include "rules.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are keywords and types
#define ATTNPOS_LIBRARY(PREFIX, B)                                                                       \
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
  PREFIX class EncodingBuilder<B>;                                                                       \
  PREFIX class Adam<B>;                                                                                  \
  PREFIX class Trainer<B>;                                                                               \
  PREFIX class detail::Workspace<B>;                                                                     \
  PREFIX class detail::Heads<B>;                                                                         \
  PREFIX class detail::ProjectedHeads<B>;                                                                \
  PREFIX class detail::Stack<B>;                                                                         \
  PREFIX struct ScoreInputs<B>;                                                                          \
  PREFIX struct detail::Pass<B>
// NOLINTEND(bugprone-macro-parentheses)

namespace attnpos {
ATTNPOS_LIBRARY(extern template, Cpu<float>);
ATTNPOS_LIBRARY(extern template, Cpu<double>);
ATTNPOS_RULES(extern template, Cpu<float>);
ATTNPOS_RULES(extern template, Cpu<double>);
#ifdef ATTNPOS_PRECOMPILED_CUDA
ATTNPOS_LIBRARY(extern template, Cuda<float>);
ATTNPOS_LIBRARY(extern template, Cuda<double>);
#endif
}  // namespace attnpos
