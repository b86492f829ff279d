#pragma once

#include <boost/test/unit_test.hpp>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <string>

#include "attnpos/core/parameters.hpp"
#include "support/backend.hpp"

namespace attnpos::testing {

using Matrix = HostMatrix<double>;

/// Standard normal.
Matrix noise(Index rows, Index cols, Random& random);
Matrix matrix(std::initializer_list<std::initializer_list<double>> rows);

/// |ours - wanted| / max(|wanted|, floor); infinite if the shapes differ or either holds a NaN.
double relative_error(const Matrix& ours, const Matrix& wanted, double floor = 1e-300);
double relative_error(const HostMatrix<float>& ours, const Matrix& wanted, double floor = 1e-300);

/// Passes if `action` throws an Error whose message holds every one of `words`.
boost::test_tools::predicate_result throws(const std::function<void()>& action,
                                           std::initializer_list<std::string> words);

/// Moves every parameter, since tables of zeros would hide errors.
template <class Backend>
void shake(Parameters<Backend>& parameters, Random random, double size = 0.3) {
  for (auto& [name, parameter] : parameters) {
    const Matrix start = parameter.value().to_matrix().template cast<double>();
    parameter.assign(Matrix(start + size * noise(start.rows(), start.cols(), random)));
  }
}

struct TemporaryFolder {
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::filesystem::path write(const std::string& name, const std::string& bytes) const;

  std::filesystem::path path;
};

std::string read_bytes(const std::filesystem::path& path);

}  // namespace attnpos::testing
