option(ATTNPOS_TEST_VARIANTS "Also test under sanitizers, and without AVX2 and OpenMP" ON)

find_package(Boost 1.67 REQUIRED COMPONENTS unit_test_framework CONFIG)
find_package(ZLIB REQUIRED)

# A CTest test, with the targets that it NEEDS. Each of those is built by a fixture, so CTest builds just what it runs.
function(attnpos_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "COST" "COMMAND;LABELS;NEEDS;ENVIRONMENT")
  add_test(NAME ${name} COMMAND ${arg_COMMAND})
  # Tests run side by side, and a spinning OpenMP thread would take the other's core.
  list(APPEND arg_ENVIRONMENT OMP_WAIT_POLICY=passive ATTNPOS_BUILD_DIR=${PROJECT_BINARY_DIR})
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" SKIP_RETURN_CODE 77 TIMEOUT 3600
                       ENVIRONMENT "${arg_ENVIRONMENT}")
  if(arg_COST)
    set_tests_properties(${name} PROPERTIES COST ${arg_COST})
  endif()
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED "${arg_NEEDS}")
  foreach(target IN LISTS arg_NEEDS)
    if(NOT TEST build.${target})
      add_test(NAME build.${target} COMMAND flock .lock ${CMAKE_COMMAND} --build . --target ${target} WORKING_DIRECTORY ${PROJECT_BINARY_DIR})
      set_tests_properties(build.${target} PROPERTIES FIXTURES_SETUP ${target} RESOURCE_LOCK build TIMEOUT 3600 COST 1000)
    endif()
  endforeach()
endfunction()

# One test for each Boost.Test suite of `program`, labelled `label`.
function(attnpos_add_suites program label)
  foreach(suite IN LISTS ARGN)
    set(labels ${label})
    if(label STREQUAL "cpu")
      list(APPEND labels basic)
    endif()
    if(suite STREQUAL "reference" AND label STREQUAL "cpu")
      list(APPEND labels reference)
    endif()
    set(cost)
    if(suite MATCHES "encodings|transformer|skipping") # long, so they start early
      set(cost COST 150)
    endif()
    attnpos_add_test(${label}.${suite} COMMAND ${program} --run_test=${suite} LABELS ${labels} NEEDS ${program} ${cost})
  endforeach()
endfunction()

# The time goes into the precompiled library, so the tests are not optimised.
add_library(test_settings INTERFACE)
target_include_directories(test_settings INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_settings INTERFACE BOOST_TEST_DYN_LINK ATTNPOS_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_compile_options(test_settings INTERFACE -O0)
target_link_libraries(test_settings INTERFACE attnpos::io attnpos_precompiled Boost::unit_test_framework)

# Files that share most of their templates, compiled as one. Every program that runs them links the same object.
function(attnpos_add_test_objects name)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(${name} PUBLIC test_settings)
endfunction()

add_library(test_oracle STATIC support/formulas.cpp support/more_formulas.cpp support/oracle.cpp)
target_include_directories(test_oracle PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(test_oracle PRIVATE cxx_std_20)
target_compile_options(test_oracle PRIVATE -O1)
target_link_libraries(test_oracle PRIVATE attnpos_warnings)

set(backend_sources support/main.cpp support/compare.cpp support/scenario.cpp encodings/every_encoding_test.cpp
    ops/ops_test.cpp attention/reference_test.cpp attention/positions_test.cpp models/models_test.cpp
    models/transformer_test.cpp train/train_test.cpp)
set(backend_suites ops encodings reference positions models transformer train)

attnpos_add_test_objects(test_backend_objects ${backend_sources})
attnpos_add_test_objects(test_cpu_cases support/cases.cpp)
attnpos_add_test_objects(test_cpu_objects attention/attention_test.cpp attention/combinations_test.cpp attention/edges_test.cpp
                         attention/kernel_test.cpp attention/kernel_memory_test.cpp attention/kernel_corners_test.cpp
                         attention/bounds_test.cpp attention/skipping_test.cpp attention/tables_test.cpp attention/wholes_test.cpp
                         attention/defaults_test.cpp attention/host_forms.cpp attention/host_forms_test.cpp
                         attention/matrices_test.cpp attention/rules_test.cpp core/core_test.cpp io/gpt2_test.cpp io/io_test.cpp
                         io/folders_test.cpp io/llama_test.cpp io/resume_test.cpp io/tokenizer_test.cpp train/check_encoding_test.cpp train/retrofit_test.cpp
                         examples/data_test.cpp examples/text_data_test.cpp
                         examples/puzzles_test.cpp examples/league_test.cpp)
target_link_libraries(test_cpu_objects PRIVATE examples_flags PkgConfig::ATTNPOS_VIPS)

attnpos_add_test_objects(test_interval_objects examples/intervals_test.cpp examples/coverage_test.cpp
                         ${PROJECT_SOURCE_DIR}/examples/league/standings.cpp)
target_link_libraries(test_interval_objects PRIVATE examples_flags)
# The tests have a support/backend.hpp too, and the league needs the experiments' one.
target_include_directories(test_interval_objects BEFORE PRIVATE ${PROJECT_SOURCE_DIR}/examples)

add_executable(cpu_tests)
target_link_libraries(cpu_tests PRIVATE test_backend_objects test_cpu_objects test_cpu_cases test_interval_objects test_oracle
                      examples_images examples_text attnpos::kernels ZLIB::ZLIB)
# Their rules run on long sequences, which takes minutes unless they are optimised.
set_source_files_properties(attention/skipping_test.cpp attention/tables_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O2)
set_source_files_properties(attention/host_forms.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # it includes no Eigen
attnpos_add_suites(cpu_tests cpu ${backend_suites} core attention combinations edges folders matrices rules standalone kernel_memory kernel_corners bounds skipping tables wholes host_forms defaults check_encodings files resuming gpt2 llama tokenizer
                   retrofit example_data text_data puzzles league_method intervals coverage)

if(ATTNPOS_TEST_VARIANTS)
  include(Variants.cmake)
endif()
include(Devices.cmake)
include(Mpi.cmake)

# What needs other programs: the command line, reports, host projects, compile errors and the docs' code.
function(attnpos_add_program_test suite)
  attnpos_add_test(${suite} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pytest ${CMAKE_CURRENT_SOURCE_DIR}/programs/test_${suite}.py
                   LABELS programs ${ARGN})
endfunction()

set(experiments counting flip-flop selective-copy language-model vit causal-embeddings)
set(on_cuda)
if(ATTNPOS_CUDA)
  set(on_cuda counting-cuda)
endif()
attnpos_add_test(smoke COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/smoke LABELS programs basic NEEDS ${experiments} league task own_model pretrained)
attnpos_add_test(own_memory COMMAND own_memory LABELS programs basic NEEDS own_memory)
attnpos_add_test(python COMMAND ${PROJECT_SOURCE_DIR}/python/tests/run LABELS python basic COST 500)
attnpos_add_test(export COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/export/run LABELS python COST 200 NEEDS flip-flop examples_check)
attnpos_add_program_test(release COST 400)
attnpos_add_program_test(host_projects COST 300)
attnpos_add_program_test(headers COST 200)
attnpos_add_program_test(kernels COST 300 NEEDS attnpos_kernels_float attnpos_kernels_double)
attnpos_add_program_test(docs COST 200 NEEDS attnpos_kernels_double ${experiments} league task pretrained examples_check)
attnpos_add_program_test(fuzz COST 100)
attnpos_add_program_test(instruction_sets)
attnpos_add_program_test(counting COST 50 NEEDS counting custom_encoding score_patterns ${on_cuda})
attnpos_add_program_test(sequence_tasks COST 50 NEEDS flip-flop selective-copy language-model counting)
attnpos_add_program_test(resume COST 100 NEEDS ${experiments} own_model)
attnpos_add_program_test(sweeps NEEDS ${experiments} task)
attnpos_add_program_test(own_code COST 100 NEEDS examples_check league task flip-flop vit)
attnpos_add_program_test(league NEEDS league)
attnpos_add_program_test(reports COST 50 NEEDS counting)
attnpos_add_program_test(vit NEEDS vit)
attnpos_add_program_test(hub)
attnpos_add_program_test(gpt2 NEEDS gpt2 cpu_tests)
attnpos_add_program_test(pretrained COST 100 NEEDS pretrained gpt2 cpu_tests examples_check)
attnpos_add_program_test(causal_embeddings COST 100 NEEDS causal-embeddings)

# test_fuzz.py and test_host_projects.py build these; the targets let the linters see them.
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL fuzz/targets.cpp)
target_link_libraries(fuzz_targets PRIVATE examples_text attnpos::kernels)
add_executable(host_project EXCLUDE_FROM_ALL host_project/main.cpp)
target_link_libraries(host_project PRIVATE attnpos::kernels)
add_executable(host_with_kernels EXCLUDE_FROM_ALL host_project/with_kernels.cpp)
target_link_libraries(host_with_kernels PRIVATE attnpos::kernels)
