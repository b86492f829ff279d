# Someone else's project, for `benchmarks/run host`.
cmake_minimum_required(VERSION 3.22)
project(host LANGUAGES CXX)

find_package(Eigen3 REQUIRED NO_MODULE)
add_subdirectory(../.. attnpos)

add_executable(kernels worker.cpp)
target_link_libraries(kernels PRIVATE attnpos::kernels)
add_executable(first_example ../first_example.cpp)
target_link_libraries(first_example PRIVATE attnpos::kernels)

add_executable(plain worker.cpp)
target_link_libraries(plain PRIVATE attnpos::attnpos)

find_package(OpenMP REQUIRED COMPONENTS CXX)
add_library(our_flags INTERFACE)
target_compile_options(our_flags INTERFACE -O2 -march=native)
target_link_libraries(our_flags INTERFACE OpenMP::OpenMP_CXX)
add_executable(tuned worker.cpp)
target_link_libraries(tuned PRIVATE attnpos::attnpos our_flags)
