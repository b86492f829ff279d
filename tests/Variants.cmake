# The kernels' suites again, as other hosts would build them.

function(attnpos_add_variant name)
  attnpos_add_kernels(${name}_kernels cpu.cpp SCALARS float double OPTIONS -O1)
  add_executable(${name}_tests ${kernel_sources} support/cases.cpp)
  target_link_libraries(${name}_tests PRIVATE test_settings ${name}_kernels test_oracle)
  attnpos_add_suites(${name}_tests ${name} ops encodings)
endfunction()

# No -march and no OpenMP.
attnpos_add_variant(portable)

attnpos_add_variant(sanitized)
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
target_compile_options(sanitized_kernels PUBLIC ${sanitizers})
target_link_options(sanitized_kernels PUBLIC ${sanitizers})
target_link_libraries(sanitized_kernels PUBLIC attnpos_fast)

find_package(Threads REQUIRED)
add_executable(threads_test attention/threads_test.cpp)
target_compile_options(threads_test PRIVATE -O0 -fsanitize=thread)
target_link_options(threads_test PRIVATE -fsanitize=thread)
target_link_libraries(threads_test PRIVATE attnpos::attnpos attnpos_warnings Threads::Threads)
# Older ThreadSanitizers cannot start under the address randomisation of newer kernels.
execute_process(COMMAND setarch -R true RESULT_VARIABLE setarch_failed OUTPUT_QUIET ERROR_QUIET)
if(setarch_failed)
  add_test(NAME sanitized.threads COMMAND threads_test)
else()
  add_test(NAME sanitized.threads COMMAND setarch -R $<TARGET_FILE:threads_test>)
endif()
set_tests_properties(sanitized.threads PROPERTIES LABELS sanitized)
