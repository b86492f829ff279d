#pragma once

#include "rules.hpp"

// Instantiates a backend's kernels, and its `for_each` with every element function in ops/.
// One that is missing here shows as an undefined reference to `for_each`.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types
#define ATTNPOS_INSTANTIATE_ELEMENT(Backend, ...) \
  template void Backend::for_each(Index, Index, const detail::__VA_ARGS__&)

#define ATTNPOS_INSTANTIATE(B)                                     \
  template struct B;                                               \
  ATTNPOS_RULES(template, B);                                      \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyUnary<B, detail::Exp>);      \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyUnary<B, detail::Log>);      \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyUnary<B, detail::Abs>);      \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyUnary<B, detail::Sin>);      \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyUnary<B, detail::Cos>);      \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyUnary<B, detail::Tanh>);     \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyUnary<B, detail::Sigmoid>);  \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyUnary<B, detail::Softplus>); \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyUnary<B, detail::Affine>);   \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyUnary<B, detail::Power>);    \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyBinary<B, detail::Plus>);    \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyBinary<B, detail::Minus>);   \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyBinary<B, detail::Times>);   \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyBinary<B, detail::Over>);    \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyBinary<B, detail::Maximum>); \
  ATTNPOS_INSTANTIATE_ELEMENT(B, ApplyBinary<B, detail::Minimum>); \
  ATTNPOS_INSTANTIATE_ELEMENT(B, Compare<B>);                      \
  ATTNPOS_INSTANTIATE_ELEMENT(B, Choose<B>);                       \
  ATTNPOS_INSTANTIATE_ELEMENT(B, RowPeak<B>);                      \
  ATTNPOS_INSTANTIATE_ELEMENT(B, RunningSum<B>);                   \
  ATTNPOS_INSTANTIATE_ELEMENT(B, WaveGradient<B>);                 \
  ATTNPOS_INSTANTIATE_ELEMENT(B, Repeat<B>);                       \
  ATTNPOS_INSTANTIATE_ELEMENT(B, SumColumns<B>);                   \
  ATTNPOS_INSTANTIATE_ELEMENT(B, TakeRows<B>);                     \
  ATTNPOS_INSTANTIATE_ELEMENT(B, Transpose<B>);                    \
  ATTNPOS_INSTANTIATE_ELEMENT(B, Drop<B>);                         \
  ATTNPOS_INSTANTIATE_ELEMENT(B, FillWaves<B>);                    \
  ATTNPOS_INSTANTIATE_ELEMENT(B, Rotate<B>)
// NOLINTEND(bugprone-macro-parentheses)
