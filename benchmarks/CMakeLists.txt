function(attnpos_add_benchmarks suffix)
  foreach(name attention_worker library_benchmark)
    add_executable(${name}${suffix} ${name}.cpp)
    target_include_directories(${name}${suffix} PRIVATE ${PROJECT_SOURCE_DIR}/examples)
    target_compile_options(${name}${suffix} PRIVATE -O1)
    target_compile_definitions(${name}${suffix} PRIVATE $<$<BOOL:${suffix}>:ATTNPOS_EXAMPLES_ON_CUDA>)
    target_link_libraries(${name}${suffix} PRIVATE attnpos_cpu_kernels fmt::fmt ${ARGN})
  endforeach()
endfunction()

attnpos_add_benchmarks("")
if(ATTNPOS_CUDA)
  attnpos_add_benchmarks(-cuda attnpos_cuda_kernels)
endif()

# `benchmarks/run build` times this one; the target lets the linters see it.
add_executable(first_example EXCLUDE_FROM_ALL first_example.cpp)
target_link_libraries(first_example PRIVATE attnpos::attnpos)
