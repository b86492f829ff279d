# The same suites, linked with the library as other hosts would build it.

# The sets below this machine's widest, which cpu_tests uses by itself. The narrowest runs on one thread.
attnpos_vector_widths(widths "${ATTNPOS_KERNEL_SETS}")
foreach(suite ops encodings matrices kernel_corners skipping tables)
  set(settings COMMAND cpu_tests --run_test=${suite} LABELS portable NEEDS cpu_tests ENVIRONMENT)
  if(32 IN_LIST widths)
    attnpos_add_test(portable.${suite} ${settings} ATTNPOS_INSTRUCTION_SET=sse2 OMP_NUM_THREADS=1)
  else()
    attnpos_add_test(portable.${suite} ${settings} OMP_NUM_THREADS=1)
  endif()
  if(widest_set STREQUAL "avx512")
    attnpos_add_test(portable.avx2.${suite} ${settings} ATTNPOS_INSTRUCTION_SET=avx2)
  endif()
endforeach()

add_library(sanitizers INTERFACE)
target_compile_options(sanitizers INTERFACE -fsanitize=address,undefined -fno-sanitize-recover=all)
target_link_options(sanitizers INTERFACE -fsanitize=address,undefined)
if(NOT widest_set)
  set(widest_set sse2)
endif()
foreach(scalar float double)
  # Flattened, the instrumented kernels take minutes to compile, and no flag turns that attribute off: so it is
  # renamed to a harmless one. GCC 12 warns of its own AVX-512 headers.
  attnpos_add_kernel_library(sanitized_${scalar} ${scalar} SETS ${widest_set} LINK sanitizers attnpos_warnings
                             KERNEL_OPTIONS -O1 -Dflatten=hot $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>
                             LIBRARY_OPTIONS -O0)
endforeach()
attnpos_add_image_readers(sanitized_images sanitizers)
target_compile_options(sanitized_images PRIVATE -O0)
attnpos_add_test_objects(sanitized_cases support/cases.cpp)
target_link_libraries(sanitized_cases PRIVATE sanitizers)
add_executable(sanitized_tests)
target_link_libraries(sanitized_tests PRIVATE sanitized_cases test_backend_objects test_cpu_objects test_oracle
                      sanitized_images examples_text sanitized_double sanitized_float sanitizers ZLIB::ZLIB)
attnpos_add_suites(sanitized_tests sanitized ops encodings core matrices positions rules standalone kernel_memory kernel_corners bounds skipping tables wholes host_forms example_data)

find_package(Threads REQUIRED)
add_executable(threads_test attention/threads_test.cpp)
target_compile_options(threads_test PRIVATE -O0 -fsanitize=thread)
target_link_options(threads_test PRIVATE -fsanitize=thread)
target_link_libraries(threads_test PRIVATE attnpos::attnpos attnpos_warnings Threads::Threads)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_sources(threads_test PRIVATE support/openmp_on_threads.cpp)
  target_compile_options(threads_test PRIVATE -fopenmp)
endif()
# Older ThreadSanitizers cannot start under the address randomisation of newer kernels.
execute_process(COMMAND setarch -R true RESULT_VARIABLE setarch_failed OUTPUT_QUIET ERROR_QUIET)
set(launcher)
if(NOT setarch_failed)
  set(launcher setarch -R)
endif()
attnpos_add_test(sanitized.threads COMMAND ${launcher} $<TARGET_FILE:threads_test> LABELS sanitized NEEDS threads_test)
