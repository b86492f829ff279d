if(NOT ATTNPOS_MPI)
  attnpos_add_test(mpi COMMAND sh -c "echo skipped: ATTNPOS_MPI is off && exit 77" LABELS mpi)
  return()
endif()

set(mpi_environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
                    OMPI_MCA_btl=self,vader OMPI_MCA_mpi_yield_when_idle=1 OMP_NUM_THREADS=1)

function(attnpos_add_mpi_test name)
  add_executable(${name}_mpi_test train/mpi_test.cpp support/compare.cpp)
  set_target_properties(${name}_mpi_test PROPERTIES UNITY_BUILD ON)
  target_link_libraries(${name}_mpi_test PRIVATE test_settings attnpos::mpi attnpos::kernels ${ARGN})
  attnpos_add_test(mpi.${name} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:${name}_mpi_test>
                   LABELS mpi ENVIRONMENT ${mpi_environment} NEEDS ${name}_mpi_test)
endfunction()

attnpos_add_mpi_test(cpu)
if(TARGET thrust_on_host)
  attnpos_add_mpi_test(thrust thrust_on_host)
  target_compile_definitions(thrust_mpi_test PRIVATE ATTNPOS_TEST_CUDA ATTNPOS_PRECOMPILED_CUDA)
endif()

attnpos_add_test(mpi.programs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pytest ${CMAKE_CURRENT_SOURCE_DIR}/programs/test_mpi.py
                 LABELS mpi ENVIRONMENT ${mpi_environment} NEEDS counting flip-flop language-model vit causal-embeddings)
