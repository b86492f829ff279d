#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "attnpos/kernel.hpp"
#include "tensors.hpp"

// kernel.hpp for attnpos/kernel.py. The names are those of its Call, CompiledRule and RuleInput, of the
// arguments that Call.run passes, and of attnpos/problem.py.
namespace attnpos::python {

/// The tensors of a call, and their gradients, by their places.
class Tensors {
 public:
  explicit Tensors(const nb::kwargs& given) : tensors_(given["tensors"_name]) {
    for (const nb::handle tensor : tensors_) views_.push_back(view_of(tensor));
    for (const nb::handle gradient : given["gradients"_name]) gradients_.push_back(view_of(gradient));
    gradients_.resize(views_.size());
  }

  kernel::View value(nb::handle place) const { return at_place(views_, place); }
  kernel::MutableView gradient(nb::handle place) const { return at_place(gradients_, place); }

  template <class T>
  kernel::List<T> list(nb::handle place, const char* name) {
    if (place.is_none()) return {};
    const Entries entries = keep(place);
    require(entries.bytes == sizeof(T), name, " needs entries of ", sizeof(T), " bytes, got ", entries.bytes);
    return {static_cast<const T*>(entries.data), entries.count};
  }
  kernel::Wholes wholes(nb::handle place, const char* name) {
    if (place.is_none()) return {};
    const Entries entries = keep(place);
    if (entries.bytes == 8) return {static_cast<const std::int64_t*>(entries.data), entries.count};
    require(entries.bytes == 4, name, " needs entries of 4 or 8 bytes, got ", entries.bytes);
    return {static_cast<const std::int32_t*>(entries.data), entries.count};
  }

 private:
  static kernel::MutableView at_place(const std::vector<kernel::MutableView>& all, nb::handle place) {
    return place.is_none() ? kernel::MutableView{} : all.at(nb::cast<std::size_t>(place));
  }
  Entries keep(nb::handle place) {
    return entries_of(contiguous_.emplace_back(tensors_[place].attr("contiguous"_name)()));
  }

  nb::object tensors_;
  std::vector<kernel::MutableView> views_, gradients_;
  std::vector<nb::object> contiguous_;
};

inline kernel::InputKind kind_named(std::string_view name) {
  for (int n = 0; n <= static_cast<int>(kernel::InputKind::head_curve); ++n) {
    if (const auto kind = static_cast<kernel::InputKind>(n); name == detail::name_of(kind)) return kind;
  }
  throw_error("a rule has no input of the kind ", name);
}

template <class Backend>
void add_rule(nb::handle rule, const Tensors& tensors, kernel::ProblemOn<Backend>& problem,
              kernel::Gradients& gradients) {
  using S = detail::ScalarOf<Backend>;
  const auto numbers = field<std::vector<double>>(rule, "members"_name);
  const auto members = std::make_shared<std::vector<S>>(numbers.begin(), numbers.end());
  kernel::Term<Backend>& term = problem.terms.emplace_back();
  term.kind = detail::TermKind::rule;
  term.code = detail::Engine<Backend>::template code<detail::TermKind::rule>();
  term.rule = {
      .rule = {members, members->data()},
      .bytes = members->size() * sizeof(S),
      .sums = field<bool>(rule, "sums"_name),
      .weights = field<bool>(rule, "softmax"_name) ? Weights::softmax : Weights::exp,
      .sweep = at<void(const void*, const detail::RuleCalls<S>&)>(field<Address>(rule, "sweep"_name))};
  std::vector<kernel::MutableView>& own = gradients.terms.emplace_back();
  for (const nb::handle input : rule.attr("inputs"_name)) {
    const nb::object first = input.attr("first"_name), second = input.attr("second"_name);
    term.inputs.push_back({.kind = kind_named(field<std::string_view>(input, "kind"_name)),
                           .first = tensors.value(first),
                           .second = tensors.value(second),
                           .scale = field<double>(input, "scale"_name)});
    own.push_back(tensors.gradient(first));
    if (!second.is_none()) own.push_back(tensors.gradient(second));
  }
}

template <class Backend>
kernel::ProblemOn<Backend> problem_of(nb::handle call, Tensors& tensors, kernel::Gradients& gradients) {
  const nb::object given = call.attr("problem"_name);
  const nb::object queries = given.attr("queries"_name), keys = given.attr("keys"_name),
                   values = given.attr("values"_name), sink = given.attr("sink"_name);
  const kernel::Wholes offsets = tensors.wholes(given.attr("cu_seqlens"_name), "cu_seqlens");
  kernel::ProblemOn<Backend> problem{
      .queries = tensors.value(queries),
      .keys = tensors.value(keys),
      .values = tensors.value(values),
      .causal = field<bool>(given, "causal"_name),
      .window = field<std::optional<Index>>(given, "window"_name).value_or(0),
      .scale = field<double>(call, "scale"_name),
      .key_lengths = tensors.wholes(given.attr("key_lengths"_name), "key_lengths"),
      .query_offsets = offsets,
      .key_offsets = offsets,
      .key_mask = tensors.list<bool>(given.attr("key_mask"_name), "key_mask"),
      .masks_queries = field<bool>(given, "masks_queries"_name),
      .dropout = {.rate = field<double>(given, "dropout_p"_name),
                  .keys = tensors.list<std::uint32_t>(given.attr("dropout_keys"_name), "dropout_keys")},
      .sink = tensors.value(sink)};
  gradients = {.queries = tensors.gradient(queries),
               .keys = tensors.gradient(keys),
               .values = tensors.gradient(values),
               .sink = tensors.gradient(sink),
               .overwrite = true};
  for (const nb::handle rule : call.attr("rules"_name)) add_rule(rule, tensors, problem, gradients);
  return problem;
}

/// `prepare(problem)` may finish the problem, and `approve(sizes)` refuse it. Gives the saved tensor, or
/// None.
template <class Backend>
nb::object run(const nb::kwargs& given, const auto& prepare, const auto& approve) {
  const nb::object call = given["call"_name], allocate = given["allocate"_name];
  Tensors tensors(given);
  kernel::Gradients gradients;
  kernel::ProblemOn<Backend> problem = problem_of<Backend>(call, tensors, gradients);
  prepare(problem);
  const kernel::MutableView output = view_of(given["output"_name]),
                            output_gradient = view_of(given["output_gradient"_name]);
  const kernel::Pass pass = output_gradient ? kernel::Pass::backward : kernel::Pass::forward;
  kernel::Context context{.threads = field<int>(call, "threads"_name)};
  const detail::Plan<Backend> plan(problem);
  const kernel::Sizes sizes = plan.sizes_of(pass, context);
  approve(sizes);

  const nb::object scratch = allocate(sizes.scratch);
  context.scratch = bytes_in(scratch);
  nb::object saved = given["saved"_name];
  if (nb::cast<bool>(given["saves"_name]) && sizes.usual_saved() > 0) saved = allocate(sizes.usual_saved());
  const kernel::Bytes saved_bytes = bytes_in(saved);
  {
    std::optional<nb::gil_scoped_release> others_go_on;
    if (call.attr("launcher"_name).is_none()) others_go_on.emplace();
    if (pass == kernel::Pass::forward) plan.forward(output, saved_bytes, context);
    if (pass == kernel::Pass::backward)
      plan.backward(output, output_gradient, saved_bytes, gradients, context);
  }
  return saved;
}

inline void define_run(nb::module_& module, nb::object (*body)(const nb::kwargs&)) {
  module.def("run", [body](const nb::kwargs& given) {
    try {
      return body(given);
    } catch (const Error& error) {
      throw nb::value_error(error.what());
    }
  });
}

}  // namespace attnpos::python
