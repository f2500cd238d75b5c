# The Debian package that cpack makes: all that `make install` gives, under /usr.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Wick authors" CACHE STRING "The Debian package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "tensor and neural-network library in C")
set(CPACK_PACKAGE_DESCRIPTION "Runs and trains language, embedding and vision models on the CPU and on GPUs.
This package has the wick command, the shared and static libraries and their
headers.")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)

set(needed "${WICK_SOVERSION} wick (>= ${PROJECT_VERSION})\n")
file(WRITE ${generated}/shlibs "libwick ${needed}libwick-models ${needed}")
file(WRITE ${generated}/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${generated}/shlibs ${generated}/triggers)

# For static linking, the simulator and training on several machines.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libjson-c-dev, libpcre2-dev, libutf8proc-dev, clang-19, openmpi-bin | mpich")

# dpkg-shlibdeps cannot see the libraries that are opened at run time, so this script adds their packages.
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/cmake/deb_depends.cmake)
set(CPACK_WICK_OPENED_LIBRARIES ${WICK_ON_DEMAND_LIBRARIES})
set(CPACK_WICK_LIBRARY_FOLDER */lib/${CMAKE_LIBRARY_ARCHITECTURE})
set(CPACK_WICK_COMPILER ${CMAKE_C_COMPILER})

# Under /usr, Debian's zsh looks in a folder of its own.
install(FILES ${generated}/_wick DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions
        COMPONENT debian EXCLUDE_FROM_ALL)
install(FILES LICENSE TYPE DOC RENAME copyright COMPONENT debian EXCLUDE_FROM_ALL)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} wick Unspecified / ${PROJECT_BINARY_DIR} wick debian /)

include(CPack)
