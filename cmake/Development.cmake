# Flags and precompiled code for the project's own programs. None of it reaches a host project.

option(ATTNPOS_NATIVE "Build the project's own programs for this machine's instruction sets alone" ON)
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

# The experiments need only this machine's widest set; the tests run each of its sets.
if(ATTNPOS_NATIVE AND NOT DEFINED ATTNPOS_KERNEL_SETS)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -march=native -dM -E -x c++ /dev/null OUTPUT_VARIABLE macros ERROR_QUIET)
  set(ATTNPOS_KERNEL_SETS sse2)
  if(macros MATCHES __AVX2__ AND macros MATCHES __FMA__)
    list(APPEND ATTNPOS_KERNEL_SETS avx2)
  endif()
  if(macros MATCHES __AVX512VL__)
    list(APPEND ATTNPOS_KERNEL_SETS avx512)
  endif()
  list(GET ATTNPOS_KERNEL_SETS -1 widest_set)
  if(NOT ATTNPOS_BUILD_TESTS)
    set(ATTNPOS_KERNEL_SETS ${widest_set})
  endif()
endif()
attnpos_add_kernels(attnpos_warnings)

# For files that are compiled once, whichever build of the kernels they are linked with.
add_library(attnpos_precompiled INTERFACE)
target_compile_definitions(attnpos_precompiled INTERFACE ATTNPOS_KERNELS)
target_link_libraries(attnpos_precompiled INTERFACE attnpos::attnpos attnpos_warnings)

# The Cuda backend as `name`_float, `name`_double, and `name` for both, with its kernels from `source` and `tiles`.
function(attnpos_add_cuda_backend name source tiles)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "OPTIONS;LINK")
  add_library(${name} INTERFACE)
  foreach(scalar double float)
    set(library ${name}_${scalar})
    add_library(${library} STATIC EXCLUDE_FROM_ALL ${source}
                                                   $<TARGET_OBJECTS:cuda_library_${scalar}>)
    target_compile_definitions(${library} PRIVATE ATTNPOS_SCALAR=${scalar} INTERFACE ATTNPOS_PRECOMPILED_CUDA)
    target_compile_options(${library} PRIVATE ${arg_OPTIONS})
    target_link_libraries(${library} PRIVATE ${arg_LINK} PUBLIC attnpos_precompiled)
    set_target_properties(${library} cuda_library_${scalar} PROPERTIES POSITION_INDEPENDENT_CODE ON) # for --with
    target_link_libraries(${name} INTERFACE ${library})
  endforeach()
  foreach(part 1 2)
    set(objects ${name}_tiles_${part})
    add_library(${objects} OBJECT EXCLUDE_FROM_ALL ${tiles})
    target_compile_definitions(${objects} PRIVATE ATTNPOS_PART=${part} ATTNPOS_TILE_TYPES=3) # tensors are never float16
    target_compile_options(${objects} PRIVATE ${arg_OPTIONS})
    target_link_libraries(${objects} PRIVATE ${arg_LINK} attnpos_precompiled)
    set_target_properties(${objects} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_sources(${name}_float PRIVATE $<TARGET_OBJECTS:${objects}>)
  endforeach()
endfunction()

foreach(scalar float double)
  add_library(cuda_library_${scalar} OBJECT EXCLUDE_FROM_ALL include/attnpos/precompiled/library.cpp)
  target_compile_definitions(cuda_library_${scalar} PRIVATE ATTNPOS_PRECOMPILED_CUDA ATTNPOS_LIBRARY_OF=Cuda<${scalar}>)
  target_compile_options(cuda_library_${scalar} PRIVATE -O0)
  target_link_libraries(cuda_library_${scalar} PRIVATE attnpos_precompiled)
endforeach()

if(ATTNPOS_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75) # with PTX, which the driver compiles for any newer GPU
  endif()
  enable_language(CUDA)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  target_compile_options(cuda_library_float PRIVATE -Og)
  attnpos_add_cuda_backend(attnpos_on_cuda include/attnpos/precompiled/kernels.cu include/attnpos/precompiled/tiles.cu
                           LINK attnpos::cuda
                           OPTIONS -Werror=cross-execution-space-call)

  # Builds a target's tile kernels for those of the architectures that have the tensor cores, or else for 80.
  set(ATTNPOS_TILE_SIZES "32|64|128|256" CACHE STRING "The head sizes for which nvcc builds the tile kernel")
  function(attnpos_build_for_tensor_cores target)
    set(architectures ${CMAKE_CUDA_ARCHITECTURES})
    list(FILTER architectures EXCLUDE REGEX "^[5-7][0-9](-|$)")
    if(NOT architectures)
      set(architectures 80)
    endif()
    set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES "${architectures}")
    string(REPLACE | + sum ${ATTNPOS_TILE_SIZES})
    math(EXPR sum ${sum})
    target_compile_definitions(${target} PRIVATE ATTNPOS_TILE_SIZES=${sum})
  endfunction()
  attnpos_build_for_tensor_cores(attnpos_on_cuda_tiles_1)
  attnpos_build_for_tensor_cores(attnpos_on_cuda_tiles_2)
endif()
