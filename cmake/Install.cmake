include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_DATADIR}/cmake/attnpos)
install(DIRECTORY include/attnpos DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS attnpos EXPORT attnpos-targets)
install(EXPORT attnpos-targets NAMESPACE attnpos:: DESTINATION ${package_folder})

configure_package_config_file(cmake/attnpos-config.cmake.in attnpos-config.cmake
                              INSTALL_DESTINATION ${package_folder} PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(attnpos-config-version.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES ${PROJECT_BINARY_DIR}/attnpos-config.cmake ${PROJECT_BINARY_DIR}/attnpos-config-version.cmake
              cmake/attnpos-cuda.cmake cmake/attnpos-kernels.cmake cmake/attnpos-pcre2.cmake DESTINATION ${package_folder})

install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})
