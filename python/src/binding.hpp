#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "attnpos/kernel.hpp"

// kernel.hpp for attnpos/kernel.py, which gives addresses, shapes and strides as plain numbers.
namespace attnpos::python {

namespace nb = nanobind;

using Address = std::uintptr_t;
using Tensor = std::optional<std::tuple<Address, int, std::array<Index, 4>, std::array<Index, 4>>>;
using Input = std::tuple<int, int, int, double>;  // the kind, the places of its tensors, and the scale
using Rule =
    std::tuple<Address, std::vector<double>, bool, bool, std::vector<Input>>;  // sweep, data, sums, softmax
using List = std::tuple<Address, Index, int>;                                  // with the bytes of an entry

template <class T = void>
T* at(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline kernel::MutableView view_of(const Tensor& tensor) {
  if (!tensor) return {};
  const auto& [address, type, n, step] = *tensor;
  return {at(address),
          static_cast<kernel::Type>(type),
          {n[0], n[1], n[2], n[3]},
          {step[0], step[1], step[2], step[3]}};
}

struct Arguments {
  std::vector<Tensor> tensors;
  std::array<Index, 7> form;
  std::array<double, 2> options;
  std::vector<Rule> rules;
  std::array<List, 3> lists;
  Tensor output, output_gradient;
  std::vector<Tensor> gradients;
  std::pair<Address, Index> saved;  // a size of -1 asks for room
  int threads;
  nb::callable allocate;
  nb::object launcher;

  kernel::View tensor(Index n) const { return n < 0 ? kernel::MutableView{} : view_of(tensors.at(n)); }
  kernel::MutableView gradient(Index n) const {
    return n < 0 || gradients.empty() ? kernel::MutableView{} : view_of(gradients.at(n));
  }
  kernel::Bytes room(std::size_t bytes) const {
    return {at<std::byte>(nb::cast<Address>(allocate(bytes))), bytes};
  }
};

template <class Backend>
kernel::ProblemOn<Backend> problem_of(const Arguments& given, kernel::Gradients& gradients) {
  using S = detail::ScalarOf<Backend>;
  const auto [causal, window, masks_queries, q, k, v, sink] = given.form;
  const auto& [mask, offsets, dropout] = given.lists;
  kernel::ProblemOn<Backend> problem{
      .queries = given.tensor(q),
      .keys = given.tensor(k),
      .values = given.tensor(v),
      .causal = causal != 0,
      .window = window,
      .scale = given.options[0],
      .key_mask = {at<bool>(get<0>(mask)), get<1>(mask)},
      .masks_queries = masks_queries != 0,
      .dropout = {given.options[1], {at<std::uint32_t>(get<0>(dropout)), get<1>(dropout)}},
      .sink = given.tensor(sink)};
  problem.query_offsets = problem.key_offsets =
      get<2>(offsets) == 8 ? kernel::Wholes(at<std::int64_t>(get<0>(offsets)), get<1>(offsets))
                           : kernel::Wholes(at<std::int32_t>(get<0>(offsets)), get<1>(offsets));
  gradients = {.queries = given.gradient(q),
               .keys = given.gradient(k),
               .values = given.gradient(v),
               .sink = given.gradient(sink)};
  for (const auto& [sweep, numbers, sums, softmax, inputs] : given.rules) {
    const auto data = std::make_shared<std::vector<S>>(numbers.begin(), numbers.end());
    kernel::Term<Backend>& term = problem.terms.emplace_back();
    term.kind = detail::TermKind::rule;
    term.code = detail::Engine<Backend>::template code<detail::TermKind::rule>();
    term.rule = {{data, data->data()},
                 data->size() * sizeof(S),
                 sums,
                 false,
                 softmax ? Weights::softmax : Weights::exp,
                 at<void(const void*, const detail::RuleCalls<S>&)>(sweep)};
    std::vector<kernel::MutableView>& own = gradients.terms.emplace_back();
    for (const auto& [kind, first, second, scale] : inputs) {
      term.inputs.push_back(
          {static_cast<kernel::InputKind>(kind), given.tensor(first), given.tensor(second), scale});
      own.push_back(given.gradient(first));
      if (second >= 0) own.push_back(given.gradient(second));
    }
  }
  return problem;
}

/// `prepare(problem)` may finish the problem, and `approve(sizes)` refuse it.
template <class Backend>
void run(const Arguments& given, const auto& prepare, const auto& approve) {
  kernel::Gradients gradients;
  kernel::ProblemOn<Backend> problem = problem_of<Backend>(given, gradients);
  prepare(problem);
  kernel::Context context{.threads = given.threads};
  const kernel::Sizes sizes =
      kernel::plan(problem, context, given.output_gradient ? kernel::Pass::backward : kernel::Pass::forward);
  approve(sizes);
  context.scratch = given.room(sizes.scratch);
  const std::size_t wanted = sizes.usual_saved();
  const auto [address, bytes] = given.saved;
  const kernel::Bytes saved =
      bytes < 0 && wanted > 0
          ? given.room(wanted)
          : kernel::Bytes(at<std::byte>(address), static_cast<std::size_t>(std::max<Index>(bytes, 0)));

  std::optional<nb::gil_scoped_release> others_go_on;
  if (given.launcher.is_none()) others_go_on.emplace();
  if (!given.output_gradient) return kernel::forward(problem, view_of(given.output), saved, context);
  kernel::backward(problem, view_of(given.output), view_of(given.output_gradient), saved, gradients, context);
}

/// Defines `run`, whose arguments are the members of Arguments.
inline void define_run(nb::module_& module, void (*body)(const Arguments&)) {
  module.def("run", [body](const nb::args& all) {
    std::size_t n = 0;
    const auto next = [&]<class T>(T& to) { to = nb::cast<T>(all[n++]); };
    Arguments a;
    [&](auto&... members) { (next(members), ...); }(a.tensors, a.form, a.options, a.rules, a.lists, a.output,
                                                    a.output_gradient, a.gradients, a.saved, a.threads,
                                                    a.allocate, a.launcher);
    try {
      body(a);
    } catch (const Error& error) {
      throw nb::value_error(error.what());
    }
  });
}

}  // namespace attnpos::python
