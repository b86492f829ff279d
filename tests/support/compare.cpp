#include "support/compare.hpp"

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <limits>

namespace attnpos::testing {

Matrix noise(Index rows, Index cols, Random& random) {
  Matrix values(rows, cols);
  for (Index n = 0; n < values.size(); ++n) values(n) = random.normal();
  return values;
}

Matrix matrix(std::initializer_list<std::initializer_list<double>> rows) { return Matrix(rows); }

double relative_error(const Matrix& ours, const Matrix& wanted, double floor) {
  if (ours.rows() != wanted.rows() || ours.cols() != wanted.cols() || !ours.allFinite() ||
      !wanted.allFinite())
    return std::numeric_limits<double>::infinity();
  return (ours - wanted).norm() / std::max(wanted.norm(), floor);
}

double relative_error(const HostMatrix<float>& ours, const Matrix& wanted, double floor) {
  return relative_error(Matrix(ours.cast<double>()), wanted, floor);
}

boost::test_tools::predicate_result throws(const std::function<void()>& action,
                                           std::initializer_list<std::string> words) {
  boost::test_tools::predicate_result result(false);
  try {
    action();
    result.message() << "nothing was thrown";
  } catch (const Error& error) {
    result = std::all_of(words.begin(), words.end(), [&](const std::string& word) {
      return std::string(error.what()).find(word) != std::string::npos;
    });
    result.message() << "the message is: " << error.what();
  }
  return result;
}

TemporaryFolder::TemporaryFolder() {
  std::string name = (std::filesystem::temp_directory_path() / "attnpos-XXXXXX").string();
  require(mkdtemp(name.data()) != nullptr, "cannot make ", name);
  path = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

std::filesystem::path TemporaryFolder::write(const std::string& name, const std::string& bytes) const {
  std::filesystem::create_directories((path / name).parent_path());
  std::ofstream(path / name, std::ios::binary) << bytes;
  return path / name;
}

std::string read_bytes(const std::filesystem::path& path) {
  std::ifstream in(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(in), {}};
}

}  // namespace attnpos::testing
