// Compiled once for each instruction set.
#include <string_view>

#include "binding.hpp"
#include "shipped_rules.hpp"

using namespace attnpos;

template <class S>
static python::Address shipped_sweep(std::string_view name) {
// NOLINTBEGIN(bugprone-macro-parentheses): Name is a template
#define ATTNPOS_FIND(Name) \
  if (name == #Name)       \
    return reinterpret_cast<python::Address>(&detail::Engine<Cpu<S>>::template sweep<Name<S>>);
  // NOLINTEND(bugprone-macro-parentheses)
  ATTNPOS_SHIPPED_RULES(ATTNPOS_FIND)
  return 0;
}

#define ATTNPOS_NAMED_MODULE(name) NB_MODULE(name, module)
ATTNPOS_NAMED_MODULE(ATTNPOS_MODULE) {
  python::define_run(module, [](python::Arguments& given) {
    const auto nothing = [](const auto&) {};
    return given.in_double() ? python::run<Cpu<double>>(given, nothing, nothing)
                             : python::run<Cpu<float>>(given, nothing, nothing);
  });
  module.def("shipped_sweep", [](const char* name, bool wide) {
    return wide ? shipped_sweep<double>(name) : shipped_sweep<float>(name);
  });
}
