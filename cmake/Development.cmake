# Flags and precompiled kernels for the project's own programs. None of it reaches a host project.

option(ATTNPOS_NATIVE "Use this machine's best instructions in the project's own programs" ON)
option(ATTNPOS_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_package(OpenMP COMPONENTS CXX)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(fmt REQUIRED)

add_library(attnpos_warnings INTERFACE)
target_compile_options(attnpos_warnings INTERFACE
                       "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;$<$<BOOL:${ATTNPOS_WERROR}>:-Werror>>")

add_library(attnpos_fast INTERFACE)
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-march=native ATTNPOS_HAS_MARCH_NATIVE)
if(ATTNPOS_NATIVE AND ATTNPOS_HAS_MARCH_NATIVE)
  target_compile_options(attnpos_fast INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-march=native>)
  # GCC 12 warns about the undefined operands within its own AVX-512 intrinsics, wherever Eigen uses them.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -march=native -dM -E -x c++ /dev/null OUTPUT_VARIABLE native_macros)
  if(native_macros MATCHES "__GNUC__ 12" AND native_macros MATCHES "__AVX512F__")
    target_compile_options(attnpos_warnings INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-Wno-uninitialized>)
  endif()
endif()
if(OpenMP_CXX_FOUND)
  target_link_libraries(attnpos_fast INTERFACE OpenMP::OpenMP_CXX)
endif()

# A library with a backend's kernels for `scalars`. Its users compile only their declarations.
function(attnpos_add_kernels target source)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SCALARS;OPTIONS")
  add_library(${target} STATIC EXCLUDE_FROM_ALL)
  foreach(scalar IN LISTS arg_SCALARS)
    # One object per scalar type, so that they compile side by side.
    add_library(${target}_${scalar} OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/cmake/precompiled/${source})
    target_compile_definitions(${target}_${scalar} PRIVATE ATTNPOS_SCALAR=${scalar}
                               $<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>)
    target_compile_options(${target}_${scalar} PRIVATE $<TARGET_PROPERTY:${target},COMPILE_OPTIONS> ${arg_OPTIONS})
    target_link_libraries(${target}_${scalar} PRIVATE attnpos::attnpos)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}_${scalar}>)
  endforeach()
  target_compile_definitions(${target} PUBLIC ATTNPOS_PRECOMPILED)
  target_link_libraries(${target} PUBLIC attnpos::attnpos attnpos_warnings)
endfunction()

# The product's inner loop is a few percent slower when it straddles a third cache line.
attnpos_add_kernels(attnpos_cpu_kernels cpu.cpp SCALARS float double OPTIONS -O3 -falign-loops=64)
target_link_libraries(attnpos_cpu_kernels PUBLIC attnpos_fast)

if(ATTNPOS_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 75) # with PTX, which the driver compiles for any newer GPU
  endif()
  enable_language(CUDA)
  # CMake before 3.25.2 does not know C++20 for nvcc.
  if(NOT cuda_std_20 IN_LIST CMAKE_CUDA_COMPILE_FEATURES)
    list(APPEND CMAKE_CUDA_COMPILE_FEATURES cuda_std_20)
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  endif()
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  # Eigen then stays on the host, where attnpos uses it.
  attnpos_add_kernels(attnpos_cuda_kernels cuda.cu SCALARS float double OPTIONS -DEIGEN_NO_CUDA
                      -Werror=cross-execution-space-call)
  target_link_libraries(attnpos_cuda_kernels PUBLIC attnpos::cuda)
endif()
