#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>

#include <algorithm>
#include <cstdint>

#include "attnpos/kernel/problem.hpp"

// Reads PyTorch's tensors through their Python methods, so that the package links with no version of it.
namespace attnpos::python {

namespace nb = nanobind;

using Address = std::uintptr_t;

template <class T = void>
T* at(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

template <std::size_t Size>
struct Letters {
  char each[Size] = {};
  constexpr Letters(const char (&given)[Size]) { std::copy_n(given, Size, each); }
};

/// A Python string that is made once. Making one for each look-up would cost a tenth of a small call.
template <Letters Name>
nb::handle operator""_name() {
  static const nb::handle interned = PyUnicode_InternFromString(Name.each);
  return interned;
}

template <class T>
T field(nb::handle object, nb::handle name) {
  return nb::cast<T>(object.attr(name));
}

inline void* data_of(nb::handle tensor) { return at(nb::cast<Address>(tensor.attr("data_ptr"_name)())); }

inline kernel::Axes axes_of(nb::handle numbers) {
  const auto [batch, heads, tokens, size] = nb::cast<std::array<Index, 4>>(numbers);
  return {batch, heads, tokens, size};
}

/// Absent for None, and for a tensor of whole numbers or bools.
inline kernel::MutableView view_of(nb::handle tensor) {
  const auto dtype = [](const char* name) {
    return nb::object(nb::module_::import_("torch").attr(name)).release();
  };
  static const std::pair<nb::handle, kernel::Type> types[] = {{dtype("float32"), kernel::Type::float32},
                                                              {dtype("float64"), kernel::Type::float64},
                                                              {dtype("bfloat16"), kernel::Type::bfloat16},
                                                              {dtype("float16"), kernel::Type::float16}};
  if (tensor.is_none()) return {};
  const nb::object own = tensor.attr("dtype"_name);
  for (const auto& [known, type] : types) {
    if (own.is(known))
      return {data_of(tensor), type, axes_of(tensor.attr("shape"_name)),
              axes_of(tensor.attr("stride"_name)())};
  }
  return {};
}

/// Those of a contiguous tensor.
struct Entries {
  void* data;
  Index count;
  std::size_t bytes;  // of each
};

inline Entries entries_of(nb::handle tensor) {
  return {data_of(tensor), nb::cast<Index>(tensor.attr("numel"_name)()),
          field<std::size_t>(tensor, "itemsize"_name)};
}

/// None has none.
inline kernel::Bytes bytes_in(nb::handle tensor) {
  if (tensor.is_none()) return {};
  return {static_cast<std::byte*>(data_of(tensor)), field<std::size_t>(tensor, "nbytes"_name)};
}

}  // namespace attnpos::python
