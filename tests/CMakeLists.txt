option(ATTNPOS_TEST_VARIANTS "Also test under sanitizers, and without AVX2 and OpenMP" ON)

find_package(Boost 1.67 REQUIRED COMPONENTS unit_test_framework CONFIG)
find_package(ZLIB REQUIRED)

# The time goes into the precompiled kernels, so the tests are not optimised.
add_library(test_settings INTERFACE)
target_include_directories(test_settings INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_settings INTERFACE BOOST_TEST_DYN_LINK ATTNPOS_PRECOMPILED
                           ATTNPOS_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_compile_options(test_settings INTERFACE -O0)
target_link_libraries(test_settings INTERFACE attnpos::io attnpos_warnings Boost::unit_test_framework)

add_library(test_oracle STATIC support/formulas.cpp support/oracle.cpp)
target_include_directories(test_oracle PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(test_oracle PRIVATE cxx_std_20)
target_compile_options(test_oracle PRIVATE -O1)
target_link_libraries(test_oracle PRIVATE attnpos_warnings)

set(kernel_sources support/main.cpp support/compare.cpp support/scenario.cpp encodings/every_encoding_test.cpp
                   ops/ops_test.cpp)
set(backend_sources ${kernel_sources} attention/reference_test.cpp models/models_test.cpp train/train_test.cpp)

# One CTest test for each Boost.Test suite of `program`, labelled `label`.
function(attnpos_add_suites program label)
  foreach(suite IN LISTS ARGN)
    add_test(NAME ${label}.${suite} COMMAND ${program} --run_test=${suite})
    set(labels ${label})
    if(suite STREQUAL "reference" AND label STREQUAL "cpu")
      list(APPEND labels reference)
    endif()
    # Tests run side by side, and a spinning OpenMP thread would take the other's core.
    set_tests_properties(${label}.${suite} PROPERTIES LABELS "${labels}" SKIP_RETURN_CODE 77
                         ENVIRONMENT OMP_WAIT_POLICY=passive)
  endforeach()
endfunction()

add_library(test_cpu_cases OBJECT support/cases.cpp)
target_link_libraries(test_cpu_cases PUBLIC test_settings attnpos_cpu_kernels test_oracle)

add_executable(cpu_tests ${backend_sources} attention/attention_test.cpp core/core_test.cpp examples/data_test.cpp
                         examples/text_data_test.cpp io/gpt2_test.cpp io/io_test.cpp)
target_link_libraries(cpu_tests PRIVATE test_cpu_cases examples_images examples_text ZLIB::ZLIB)
attnpos_add_suites(cpu_tests cpu core ops encodings attention reference models train files gpt2 tokenizer example_data text_data)

if(ATTNPOS_TEST_VARIANTS)
  include(Variants.cmake)
endif()
include(Devices.cmake)
include(Mpi.cmake)

# What needs other programs: the command line, reports, host projects, compile errors and the docs' code.
foreach(suite release headers host_projects instruction_sets fuzz counting sequence_tasks resume reports vit gpt2
              causal_embeddings docs)
  add_test(NAME ${suite} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pytest ${CMAKE_CURRENT_SOURCE_DIR}/programs/test_${suite}.py)
  set_tests_properties(${suite} PROPERTIES LABELS programs TIMEOUT 3600 ENVIRONMENT
                       "ATTNPOS_BUILD_DIR=${PROJECT_BINARY_DIR};OMP_WAIT_POLICY=passive")
endforeach()

# test_fuzz.py and test_host_projects.py build these; the targets let the linters see them.
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL fuzz/targets.cpp)
target_link_libraries(fuzz_targets PRIVATE examples_text attnpos_cpu_kernels)
add_executable(host_project EXCLUDE_FROM_ALL host_project/main.cpp)
target_link_libraries(host_project PRIVATE attnpos_cpu_kernels)
