#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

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

inline nb::object result_of(nb::handle object, nb::handle method) {
  PyObject* const result = PyObject_CallMethodNoArgs(object.ptr(), method.ptr());
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(result);
}

/// What a module has under a dotted name. It is for statics, and so never released.
inline nb::handle imported(const char* module, std::initializer_list<const char*> names) {
  nb::object found = nb::module_::import_(module);
  for (const char* name : names) found = found.attr(name);
  return found.release();
}

inline Index whole_of(nb::handle number) {
  const Index whole = PyLong_AsSsize_t(number.ptr());
  if (whole == -1 && PyErr_Occurred() != nullptr) nb::raise_python_error();
  return whole;
}

inline void* data_of(nb::handle tensor) { return at(nb::cast<Address>(result_of(tensor, "data_ptr"_name))); }

/// A bool is a byte.
inline std::optional<kernel::Type> type_of(nb::handle dtype) {
  static const std::pair<nb::handle, kernel::Type> types[] = {
      {imported("torch", {"float32"}), kernel::Type::float32},
      {imported("torch", {"float64"}), kernel::Type::float64},
      {imported("torch", {"bfloat16"}), kernel::Type::bfloat16},
      {imported("torch", {"float16"}), kernel::Type::float16},
      {imported("torch", {"bool"}), kernel::Type::uint8},
      {imported("torch", {"int64"}), kernel::Type::int64},
      {imported("torch", {"int32"}), kernel::Type::int32},
      {imported("torch", {"int16"}), kernel::Type::int16},
      {imported("torch", {"int8"}), kernel::Type::int8},
      {imported("torch", {"uint8"}), kernel::Type::uint8}};
  for (const auto& [known, type] : types) {
    if (dtype.is(known)) return type;
  }
  return {};
}

/// A tensor or None, with all that a view needs of it.
struct Tensor {
  nb::object object, dtype;
  std::optional<kernel::Type> type;
  nb::object shape, strides;  // tuples, if it has a type
  void* data = nullptr;

  explicit Tensor(nb::handle given) : object(nb::borrow(given)) {
    if (given.is_none()) return;
    dtype = given.attr("dtype"_name);
    type = type_of(dtype);
    if (!type) return;
    shape = given.attr("shape"_name);
    strides = result_of(given, "stride"_name);
    data = data_of(given);
  }

  /// A new one, on the device of `beside`. What Inductor calls on a CPU takes half the time of the public
  /// way.
  Tensor(const Tensor& beside, bool on_cpu, nb::handle own_dtype, nb::object own_shape,
         nb::object own_strides)
      : dtype(nb::borrow(own_dtype)),
        type(type_of(dtype)),
        shape(std::move(own_shape)),
        strides(std::move(own_strides)) {
    static const nb::handle empty_on_cpu =
        imported("torch", {"_C", "_dynamo", "guards", "_empty_strided_cpu"});
    object = on_cpu ? empty_on_cpu(shape, strides, dtype)
                    : beside.object.attr("new_empty_strided"_name)(shape, strides, nb::arg("dtype") = dtype);
    data = data_of(object);
  }

  /// Absent if it has no type. With fewer than four axes it has the last of `axes`, and a length of 1 along
  /// the others.
  kernel::MutableView view(std::span<const std::size_t> axes = {}) const {
    if (!type) return {};
    static constexpr std::size_t all_axes[] = {0, 1, 2, 3};
    const auto own_lengths = nb::cast<nb::tuple>(shape), own_steps = nb::cast<nb::tuple>(strides);
    std::size_t own = own_lengths.size();
    require(own == 4 || own <= axes.size(), "a tensor has ", own, " axes, but needs 4");
    axes = own == 4 ? all_axes : axes.last(own);
    std::array<Index, 4> lengths{}, steps{};
    for (std::size_t axis = 4; axis-- > 0;) {
      if (own > 0 && axes[own - 1] == axis) {
        --own;
        lengths[axis] = whole_of(own_lengths[own]);
        steps[axis] = whole_of(own_steps[own]);
      } else {
        lengths[axis] = 1;
        steps[axis] = axis == 3 ? 1 : lengths[axis + 1] * steps[axis + 1];
      }
    }
    return {data,
            *type,
            {lengths[0], lengths[1], lengths[2], lengths[3]},
            {steps[0], steps[1], steps[2], steps[3]}};
  }
};

inline std::vector<Tensor> tensors_in(nb::handle list) {
  std::vector<Tensor> all;
  all.reserve(nb::len(list));
  for (const nb::handle tensor : list) all.emplace_back(tensor);
  return all;
}

/// Those of a contiguous tensor.
struct Entries {
  void* data;
  Index count;
  std::size_t bytes;  // of each
};

inline Entries entries_of(nb::handle tensor) {
  return {data_of(tensor), nb::cast<Index>(result_of(tensor, "numel"_name)),
          field<std::size_t>(tensor, "itemsize"_name)};
}

inline nb::object new_bytes(const Tensor& beside, bool on_cpu, std::size_t count) {
  static const nb::handle byte = imported("torch", {"uint8"});
  return Tensor(beside, on_cpu, byte, nb::make_tuple(count), nb::make_tuple(1)).object;
}

/// None has none.
inline kernel::Bytes bytes_in(nb::handle tensor) {
  if (tensor.is_none()) return {};
  return {static_cast<std::byte*>(data_of(tensor)), field<std::size_t>(tensor, "nbytes"_name)};
}

}  // namespace attnpos::python
