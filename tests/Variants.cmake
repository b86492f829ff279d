# The same suites, linked with the library as other hosts would build it.

# No -march and no OpenMP.
attnpos_add_objects(portable_kernels cpu.cpp OPTIONS -O1)
attnpos_add_backend(portable cpu_library portable_kernels)
add_executable(portable_tests)
target_link_libraries(portable_tests PRIVATE test_backend_objects test_cpu_cases test_oracle portable)
attnpos_add_suites(portable_tests portable ops encodings)

add_library(sanitizers INTERFACE)
target_compile_options(sanitizers INTERFACE -fsanitize=address,undefined -fno-sanitize-recover=all)
target_link_options(sanitizers INTERFACE -fsanitize=address,undefined)
attnpos_add_objects(sanitized_library library.cpp OPTIONS -O0 -DATTNPOS_BACKEND=Cpu LINK sanitizers)
# Flattened, the instrumented kernels take minutes to compile.
attnpos_add_objects(sanitized_kernels cpu.cpp OPTIONS -O1 -Dflatten=hot LINK sanitizers attnpos_fast)
attnpos_add_backend(sanitized sanitized_library sanitized_kernels sanitizers attnpos_fast)
attnpos_add_image_readers(sanitized_images sanitizers)
target_compile_options(sanitized_images PRIVATE -O0)
attnpos_add_test_objects(sanitized_cases support/cases.cpp)
target_link_libraries(sanitized_cases PRIVATE sanitizers)
add_executable(sanitized_tests)
target_link_libraries(sanitized_tests PRIVATE sanitized_cases test_backend_objects test_cpu_objects test_oracle
                      sanitized_images examples_text sanitized ZLIB::ZLIB)
attnpos_add_suites(sanitized_tests sanitized ops encodings core positions rules example_data)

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
