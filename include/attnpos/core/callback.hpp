#pragma once

namespace attnpos::detail {

/// Refers to a function, so that the sharing of work is compiled once and not for each kernel.
template <class... Arguments>
class Callback {
 public:
  template <class Body>
  Callback(const Body& body)
      : body_(&body),
        call_([](const void* of, Arguments... arguments) { (*static_cast<const Body*>(of))(arguments...); }) {
  }
  void operator()(Arguments... arguments) const { call_(body_, arguments...); }

 private:
  const void* body_;
  void (*call_)(const void*, Arguments...);
};

}  // namespace attnpos::detail
