# Flags and precompiled code for the project's own programs. None of it reaches a host project.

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

# Only the kernels are compiled for an instruction set, and no Eigen object passes into them. So all other
# files are compiled once, whichever kernels they are linked with.
add_library(attnpos_precompiled INTERFACE)
target_compile_definitions(attnpos_precompiled INTERFACE ATTNPOS_PRECOMPILED ATTNPOS_CPU_NAMESPACE=precompiled)
target_link_libraries(attnpos_precompiled INTERFACE attnpos::attnpos attnpos_warnings)

# For files that use tensors: they leave the tape, the operations and the layers to library.cpp.
add_library(attnpos_declarations INTERFACE)
target_compile_options(attnpos_declarations INTERFACE -include${PROJECT_SOURCE_DIR}/cmake/precompiled/library.hpp)
target_link_libraries(attnpos_declarations INTERFACE attnpos_precompiled)

# The object libraries `name`_float and `name`_double.
function(attnpos_add_objects name source)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "OPTIONS;LINK")
  foreach(scalar float double)
    add_library(${name}_${scalar} OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/cmake/precompiled/${source})
    target_compile_definitions(${name}_${scalar} PRIVATE ATTNPOS_SCALAR=${scalar})
    target_compile_options(${name}_${scalar} PRIVATE ${arg_OPTIONS})
    target_link_libraries(${name}_${scalar} PRIVATE attnpos_precompiled ${arg_LINK})
  endforeach()
endfunction()

# A whole backend from two such sets, as `name`_float, `name`_double, and `name` for both.
function(attnpos_add_backend name library kernels)
  add_library(${name} INTERFACE)
  foreach(scalar double float)
    add_library(${name}_${scalar} STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:${library}_${scalar}>
                                                          $<TARGET_OBJECTS:${kernels}_${scalar}>)
    set_target_properties(${name}_${scalar} PROPERTIES LINKER_LANGUAGE CXX)
    target_link_libraries(${name}_${scalar} INTERFACE attnpos_declarations PRIVATE ${ARGN})
    target_link_libraries(${name} INTERFACE ${name}_${scalar})
  endforeach()
endfunction()

attnpos_add_objects(cpu_library library.cpp OPTIONS -O1 -DATTNPOS_BACKEND=Cpu)
attnpos_add_objects(cuda_library library.cpp OPTIONS -O0 -DATTNPOS_BACKEND=Cuda)

# The product's inner loop is a few percent slower when it straddles a third cache line.
attnpos_add_objects(cpu_kernels cpu.cpp OPTIONS -O3 -falign-loops=64 LINK attnpos_fast)
# Only checks use double.
target_compile_options(cpu_library_double PRIVATE -O0)
target_compile_options(cpu_kernels_double PRIVATE -O2)
attnpos_add_backend(attnpos_cpu cpu_library cpu_kernels attnpos_fast)

if(ATTNPOS_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75) # with PTX, which the driver compiles for any newer GPU
  endif()
  enable_language(CUDA)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  target_compile_options(cuda_library_float PRIVATE -O1)
  attnpos_add_objects(cuda_kernels cuda.cu OPTIONS -Werror=cross-execution-space-call LINK attnpos::cuda)
  attnpos_add_backend(attnpos_on_cuda cuda_library cuda_kernels attnpos::cuda)
endif()
