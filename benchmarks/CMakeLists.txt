function(attnpos_add_benchmark name suffix)
  add_executable(${name}${suffix} ${name}.cpp)
  target_include_directories(${name}${suffix} PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_compile_options(${name}${suffix} PRIVATE -Og) # the time goes into the precompiled library
  if(suffix)
    target_compile_definitions(${name}${suffix} PRIVATE ATTNPOS_EXAMPLES_ON_CUDA ATTNPOS_PRECOMPILED_CUDA)
  endif()
  target_link_libraries(${name}${suffix} PRIVATE attnpos::io attnpos_kernels_float attnpos_warnings fmt::fmt ${ARGN})
endfunction()

attnpos_add_benchmark(model_worker "")
foreach(name attention_worker library_benchmark)
  attnpos_add_benchmark(${name} "")
  if(ATTNPOS_CUDA)
    attnpos_add_benchmark(${name} -cuda attnpos_on_cuda_float attnpos::cuda)
  endif()
endforeach()

add_library(user_rules OBJECT user_rules.cpp)
target_include_directories(user_rules PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_compile_options(user_rules PRIVATE -O2)
target_link_libraries(user_rules PRIVATE attnpos_precompiled)
target_link_libraries(library_benchmark PRIVATE user_rules)

attnpos_add_benchmark(skipping "")

add_executable(machine_worker machine_worker.cpp)
target_link_libraries(machine_worker PRIVATE OpenMP::OpenMP_CXX attnpos_warnings)
target_compile_features(machine_worker PRIVATE cxx_std_20)
target_compile_options(machine_worker PRIVATE -march=native -ffp-contract=fast)

# The suites `build` and `host` compile these themselves; the target lets the linters see them.
add_library(host_programs OBJECT EXCLUDE_FROM_ALL first_example.cpp host/worker.cpp side_by_side.cpp)
target_include_directories(host_programs PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(host_programs PRIVATE attnpos::io attnpos_precompiled)
# Score rules are compiled where they are used, so they get a host's optimisation.
target_compile_options(attention_worker PRIVATE -O2)
target_compile_options(skipping PRIVATE -O2)
