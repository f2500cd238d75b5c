# What `make install` puts in place: libraries, headers, the command, and files for pkg-config and find_package.
# Each finds the others by a relative path, so the prefix may be chosen at install time and moved afterwards.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_library(wick::wick ALIAS wick)
set(libraries wick)
set(WICK_MODULES "")
if(WICK_MODELS)
    add_library(wick::models ALIAS wick-models)
    set_target_properties(wick-models PROPERTIES EXPORT_NAME models)
    list(APPEND libraries wick-models)

    # A static libwick-models passes its dependencies on. Each is the name of its PkgConfig:: target, then its module.
    if(NOT BUILD_SHARED_LIBS)
        set(WICK_MODULES JSON_C:json-c PCRE2:libpcre2-8 UTF8PROC:libutf8proc)
    endif()
endif()

if(APPLE)
    set(origin @loader_path)
else()
    set(origin $ORIGIN)
endif()

set_target_properties(${libraries} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                              INSTALL_RPATH ${origin})
install(TARGETS ${libraries} EXPORT wick INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/wick TYPE INCLUDE)

if(TARGET wick-command)
    file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_target_properties(wick-command PROPERTIES INSTALL_RPATH ${origin}/${bin_to_lib})
    install(TARGETS wick-command)
endif()

set(generated ${PROJECT_BINARY_DIR}/package)
configure_file(cmake/wick-config.cmake.in ${generated}/wick-config.cmake @ONLY)
write_basic_package_version_file(${generated}/wick-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT wick NAMESPACE wick:: FILE wick-targets.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/wick)
install(FILES ${generated}/wick-config.cmake ${generated}/wick-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/wick)

file(RELATIVE_PATH WICK_PC_TO_INCLUDE ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM WICK_MODULES REPLACE ".*:" "" OUTPUT_VARIABLE WICK_PC_REQUIRES)
list(JOIN WICK_PC_REQUIRES " " WICK_PC_REQUIRES)
if(NOT BUILD_SHARED_LIBS)
    set(WICK_PC_LIBS "-pthread -ldl -lm")
endif()
foreach(library ${libraries})
    configure_file(cmake/${library}.pc.in ${generated}/${library}.pc @ONLY)
    install(FILES ${generated}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

# A sanitized library cannot be linked into the plain programs that this test builds.
if(WICK_TESTS AND WICK_MODELS AND NOT WICK_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
    add_test(NAME install COMMAND ${PROJECT_SOURCE_DIR}/tests/install/check.sh ${PROJECT_BINARY_DIR}
                                  ${CMAKE_INSTALL_LIBDIR} ${PROJECT_VERSION})
endif()
