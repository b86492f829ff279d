# The Cuda backend's suites. One set of objects links with the kernels for thrust's OpenMP system, and
# with those that nvcc built.

find_package(CUDAToolkit QUIET)
find_path(ATTNPOS_THRUST_INCLUDE thrust/version.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl)
if(NOT ATTNPOS_THRUST_INCLUDE OR NOT OpenMP_CXX_FOUND)
  attnpos_add_test(thrust COMMAND sh -c "echo skipped: thrust or OpenMP was not found && exit 77" LABELS thrust)
  return()
endif()

attnpos_add_test_objects(test_device_objects ${backend_sources} support/cases.cpp)
attnpos_add_test_objects(test_parity_objects backend/parity_test.cpp backend/tiles_test.cpp backend/queue_test.cpp
                         backend/device_kernel_test.cpp backend/tile_skipping_test.cpp backend/tile_tables_test.cpp
                         backend/tile_forms_test.cpp)
foreach(objects test_device_objects test_parity_objects)
  target_compile_definitions(${objects} PRIVATE ATTNPOS_TEST_CUDA ATTNPOS_PRECOMPILED_CUDA)
endforeach()
set(device_suites parity ${backend_suites})

set(on_host -O1 "SHELL:-isystem ${ATTNPOS_THRUST_INCLUDE}" -DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_OMP)
# Its headers come before those of the same names that call CUDA.
add_library(emulation INTERFACE)
target_include_directories(emulation INTERFACE emulation)
target_compile_options(emulation INTERFACE ${on_host})
target_link_libraries(emulation INTERFACE OpenMP::OpenMP_CXX)
attnpos_add_cuda_backend(thrust_on_host emulation/kernels.cpp emulation/tiles.cpp LINK emulation)
# The first part has the plain kernels and the sums in every size. More sizes of the other rules would only take time.
target_compile_definitions(thrust_on_host_tiles_2 PRIVATE ATTNPOS_TILE_SIZES=96)
add_library(test_emulation_objects OBJECT EXCLUDE_FROM_ALL support/probe_rules_on_host.cpp backend/emulation_test.cpp
            support/skipping_rules_on_host.cpp support/table_rules_on_host.cpp)
set_source_files_properties(support/skipping_rules_on_host.cpp support/table_rules_on_host.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(test_emulation_objects PROPERTIES UNITY_BUILD ON)
target_link_libraries(test_emulation_objects PRIVATE emulation test_settings)
set(thrust_parts test_device_objects test_parity_objects test_emulation_objects test_cpu_cases test_oracle attnpos::kernels
    thrust_on_host)
add_executable(thrust_tests)
target_link_libraries(thrust_tests PRIVATE ${thrust_parts})
attnpos_add_suites(thrust_tests thrust ${device_suites})
attnpos_add_suites(thrust_tests emulated tiles device_kernel tile_skipping tile_tables tile_forms emulation queue)

# Its own tile kernels come before the library's.
add_library(sanitized_tile_objects OBJECT EXCLUDE_FROM_ALL emulation/tiles.cpp)
target_compile_definitions(sanitized_tile_objects PRIVATE ATTNPOS_PART=1 ATTNPOS_TILE_TYPES=3 ATTNPOS_TILE_SIZES=288) # 32 and 256
target_compile_options(sanitized_tile_objects PRIVATE -fsanitize=address $<$<CXX_COMPILER_ID:GNU>:--param=asan-stack=0>)
target_link_libraries(sanitized_tile_objects PRIVATE emulation attnpos_precompiled)
add_executable(sanitized_tiles $<TARGET_OBJECTS:sanitized_tile_objects>)
target_link_options(sanitized_tiles PRIVATE -fsanitize=address)
target_link_libraries(sanitized_tiles PRIVATE ${thrust_parts})
attnpos_add_test(emulated.sanitized COMMAND sanitized_tiles --run_test=tiles/each_kind_of_term_stays_within_its_buffers:tile_forms/a_pair_product_runs_on_every_card
                 LABELS emulated NEEDS sanitized_tiles)

if(ATTNPOS_CUDA)
  add_library(probe_rules_on_cuda OBJECT EXCLUDE_FROM_ALL support/probe_rules.cu support/skipping_rules.cu support/table_rules.cu)
  target_include_directories(probe_rules_on_cuda PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_options(probe_rules_on_cuda PRIVATE -Werror=cross-execution-space-call)
  attnpos_build_for_tensor_cores(probe_rules_on_cuda)
  target_link_libraries(probe_rules_on_cuda PRIVATE attnpos_precompiled attnpos::cuda)
  add_executable(cuda_tests $<TARGET_OBJECTS:probe_rules_on_cuda>)
  target_link_libraries(cuda_tests PRIVATE test_device_objects test_parity_objects test_cpu_cases test_oracle attnpos::kernels attnpos_on_cuda)
  attnpos_add_suites(cuda_tests cuda ${device_suites} tiles device_kernel tile_skipping tile_tables tile_forms)
endif()
