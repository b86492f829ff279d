# What compile_plugin needs: for each kind of plugin, the compiler's and the linker's command, a word per line.

add_library(examples_check STATIC common/check.cpp)
set_target_properties(examples_check PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(examples_check PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(examples_check PRIVATE attnpos_precompiled)
add_dependencies(examples_check attnpos_kernels_float attnpos_kernels_double)

function(attnpos_describe_plugin kind compiler libraries)
  list(APPEND compiler -std=c++20 -O2 -DNDEBUG -DATTNPOS_KERNELS -I${PROJECT_SOURCE_DIR}/include -I${CMAKE_CURRENT_SOURCE_DIR}
       "-I$<JOIN:$<TARGET_PROPERTY:Eigen3::Eigen,INTERFACE_INCLUDE_DIRECTORIES>,\n-I>")
  # The plugin keeps to its own copies, so that two users' types may have one name.
  list(PREPEND libraries ${CMAKE_CXX_COMPILER} $<$<PLATFORM_ID:Linux>:-Wl,-Bsymbolic,-z,defs> plugin.o)
  foreach(part compiler libraries)
    list(JOIN ${part} "\n" lines)
    file(GENERATE OUTPUT plugin-${kind}.${part} CONTENT "${lines}\n")
  endforeach()
endfunction()

separate_arguments(compiler NATIVE_COMMAND "${CMAKE_CXX_FLAGS}")
list(PREPEND compiler ${CMAKE_CXX_COMPILER} -fPIC)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(APPEND compiler -fno-gnu-unique -fno-semantic-interposition)
endif()
set(libraries $<TARGET_FILE:examples_check> $<TARGET_FILE:attnpos_kernels_double> $<TARGET_FILE:attnpos_kernels_float>
    ${OpenMP_CXX_FLAGS})
attnpos_describe_plugin(task "${compiler}" "")
attnpos_describe_plugin(cpu "${compiler}" "${libraries}")

if(ATTNPOS_CUDA)
  string(REGEX MATCH "[0-9]+|native" architecture "${CMAKE_CUDA_ARCHITECTURES};75")
  string(REGEX REPLACE "[0-9]+" "sm_\\0" architecture ${architecture})
  add_dependencies(examples_check attnpos_on_cuda_float)
  attnpos_describe_plugin(cuda
    "${CMAKE_CUDA_COMPILER};-x;cu;-arch=${architecture};-Xcompiler;-fPIC;-DEIGEN_NO_CUDA;-DATTNPOS_EXAMPLES_ON_CUDA;-DATTNPOS_PRECOMPILED_CUDA"
    "$<TARGET_FILE:attnpos_on_cuda_float>;${libraries};$<TARGET_FILE:CUDA::cudart>;$<TARGET_FILE:CUDA::cublas>")
endif()
