# The Cuda backend's suites. One set of objects links with the kernels for thrust's OpenMP system, and
# with those that nvcc built.

find_package(CUDAToolkit QUIET)
find_path(ATTNPOS_THRUST_INCLUDE thrust/version.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl)
if(NOT ATTNPOS_THRUST_INCLUDE OR NOT OpenMP_CXX_FOUND)
  add_test(NAME thrust COMMAND sh -c "echo skipped: thrust or OpenMP was not found; exit 77")
  set_tests_properties(thrust PROPERTIES LABELS thrust SKIP_RETURN_CODE 77)
  return()
endif()

add_library(test_device_objects OBJECT ${backend_sources} support/cases.cpp backend/parity_test.cpp)
target_compile_definitions(test_device_objects PRIVATE ATTNPOS_TEST_CUDA)
target_link_libraries(test_device_objects PUBLIC test_settings attnpos_cpu_kernels)
set(device_suites parity ops encodings reference models train)

attnpos_add_kernels(thrust_kernels thrust_on_host.cpp SCALARS float double
                    OPTIONS -O1 "SHELL:-isystem ${ATTNPOS_THRUST_INCLUDE}" -DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_OMP)
target_link_libraries(thrust_kernels PUBLIC OpenMP::OpenMP_CXX)
add_executable(thrust_tests)
target_link_libraries(thrust_tests PRIVATE test_device_objects test_cpu_cases thrust_kernels)
attnpos_add_suites(thrust_tests thrust ${device_suites})

if(ATTNPOS_CUDA)
  add_executable(cuda_tests)
  target_link_libraries(cuda_tests PRIVATE test_device_objects test_cpu_cases attnpos_cuda_kernels)
  attnpos_add_suites(cuda_tests cuda ${device_suites})
endif()
