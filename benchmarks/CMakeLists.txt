function(attnpos_add_benchmark name suffix)
  add_executable(${name}${suffix} ${name}.cpp)
  target_include_directories(${name}${suffix} PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_compile_options(${name}${suffix} PRIVATE -O1)
  target_compile_definitions(${name}${suffix} PRIVATE $<$<BOOL:${suffix}>:ATTNPOS_EXAMPLES_ON_CUDA>)
  target_link_libraries(${name}${suffix} PRIVATE attnpos::io attnpos_cpu_kernels fmt::fmt ${ARGN})
endfunction()

attnpos_add_benchmark(model_worker "")
foreach(name attention_worker library_benchmark)
  attnpos_add_benchmark(${name} "")
  if(ATTNPOS_CUDA)
    attnpos_add_benchmark(${name} -cuda attnpos_cuda_kernels)
  endif()
endforeach()

add_executable(machine_worker machine_worker.cpp)
target_link_libraries(machine_worker PRIVATE attnpos::attnpos attnpos_fast attnpos_warnings)

# `benchmarks/run build` times this one; the target lets the linters see it.
add_executable(first_example EXCLUDE_FROM_ALL first_example.cpp)
target_link_libraries(first_example PRIVATE attnpos::attnpos)
