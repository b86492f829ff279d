#define BOOST_TEST_MODULE attnpos
#define BOOST_TEST_NO_MAIN
#include <boost/test/unit_test.hpp>
#include <iostream>

#include "support/backend.hpp"

int main(int argc, char** argv) {
#ifdef ATTNPOS_TEST_CUDA
  if (!attnpos::Cuda<float>::available()) {
    std::cout << "skipped: there is no CUDA device\n";
    return 77;  // CTest's SKIP_RETURN_CODE
  }
#endif
  return boost::unit_test::unit_test_main(&init_unit_test, argc, argv);
}
