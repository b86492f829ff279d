if(NOT ATTNPOS_MPI)
  add_test(NAME mpi COMMAND sh -c "echo skipped: ATTNPOS_MPI is off; exit 77")
  set_tests_properties(mpi PROPERTIES LABELS mpi SKIP_RETURN_CODE 77)
  return()
endif()

set(mpi_environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
                    OMPI_MCA_btl=self,vader OMPI_MCA_mpi_yield_when_idle=1 OMP_NUM_THREADS=1
                    ATTNPOS_BUILD_DIR=${PROJECT_BINARY_DIR})

function(attnpos_add_mpi_test name)
  add_executable(${name}_mpi_test train/mpi_test.cpp support/compare.cpp)
  target_link_libraries(${name}_mpi_test PRIVATE test_settings attnpos::mpi attnpos_cpu_kernels ${ARGN})
  add_test(NAME mpi.${name} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:${name}_mpi_test>)
  set_tests_properties(mpi.${name} PROPERTIES LABELS mpi TIMEOUT 300 ENVIRONMENT "${mpi_environment}")
endfunction()

attnpos_add_mpi_test(cpu)
if(TARGET thrust_kernels)
  attnpos_add_mpi_test(thrust thrust_kernels)
  target_compile_definitions(thrust_mpi_test PRIVATE ATTNPOS_TEST_CUDA)
endif()

add_test(NAME mpi.programs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pytest ${CMAKE_CURRENT_SOURCE_DIR}/programs/test_mpi.py)
set_tests_properties(mpi.programs PROPERTIES LABELS mpi TIMEOUT 900 ENVIRONMENT "${mpi_environment}")
