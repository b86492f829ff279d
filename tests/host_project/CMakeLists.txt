# Someone else's project. WAY is how it gets attnpos, and FROM where from.
cmake_minimum_required(VERSION 3.22)
project(host LANGUAGES CXX)

find_package(Eigen3 REQUIRED NO_MODULE)
if(WAY STREQUAL "find_package")
  find_package(attnpos 0.1 REQUIRED PATHS ${FROM})
elseif(WAY STREQUAL "add_subdirectory")
  add_subdirectory(${FROM} attnpos)
else()
  include(FetchContent)
  FetchContent_Declare(attnpos GIT_REPOSITORY ${FROM} GIT_TAG main)
  FetchContent_MakeAvailable(attnpos)
endif()

add_executable(host main.cpp)
target_link_libraries(host PRIVATE attnpos::attnpos)

add_executable(with_kernels EXCLUDE_FROM_ALL with_kernels.cpp)
target_link_libraries(with_kernels PRIVATE attnpos::kernels)
