# What `make install` puts in place: libraries, headers, the command, and files for pkg-config and find_package.
# Each finds the others by a relative path, so the prefix may be chosen at install time and moved afterwards.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(generated ${PROJECT_BINARY_DIR}/installed)
set(libraries wick)
if(WICK_MODELS)
    list(APPEND libraries wick-models)
endif()
list(TRANSFORM libraries APPEND -static OUTPUT_VARIABLE archives)

add_custom_target(wick-installed-parts)
add_dependencies(wick-installed-parts ${libraries} ${archives})
install(TARGETS ${libraries} ${archives} EXPORT wick INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/wick TYPE INCLUDE)

# A plug-in that libwick opens. It exports the names of Apple's runtime, so it stays out of the linker's folders.
if(TARGET wick-metal-sim)
    add_dependencies(wick-installed-parts wick-metal-sim)
    install(TARGETS wick-metal-sim DESTINATION ${CMAKE_INSTALL_LIBDIR}/wick)
endif()

# The command is linked a second time, with the run path that it needs there.
if(WICK_MODELS)
    add_executable(wick-installed-command $<TARGET_OBJECTS:wick-command>)
    target_link_libraries(wick-installed-command PRIVATE wick-command-parts)
    set_target_properties(wick-installed-command PROPERTIES OUTPUT_NAME wick RUNTIME_OUTPUT_DIRECTORY ${generated})
    file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    wick_set_run_path(wick-installed-command ${WICK_ORIGIN}/${bin_to_lib})
    add_dependencies(wick-installed-parts wick-installed-command)
    install(TARGETS wick-installed-command)
endif()

# The command writes its own completions, so a cross-build has none.
if(WICK_MODELS AND NOT CMAKE_CROSSCOMPILING)
    set(shells bash zsh fish)
    set(names wick.bash _wick wick.fish)
    foreach(shell name IN ZIP_LISTS shells names)
        add_custom_command(OUTPUT ${generated}/${name} COMMAND wick-command completion ${shell} > ${generated}/${name}
                           DEPENDS wick-command COMMENT "Writing the completions for ${shell}" VERBATIM)
    endforeach()
    list(TRANSFORM names PREPEND ${generated}/)
    add_custom_target(wick-completions ALL DEPENDS ${names})
    add_dependencies(wick-installed-parts wick-completions)

    install(FILES ${generated}/wick.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME wick)
    install(FILES ${generated}/_wick DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions COMPONENT zsh)
    install(FILES ${generated}/wick.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
endif()

write_basic_package_version_file(${generated}/wick-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT wick NAMESPACE wick:: FILE wick-config.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/wick)
install(FILES ${generated}/wick-config-version.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/wick)

file(RELATIVE_PATH WICK_PC_TO_INCLUDE ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN WICK_STATIC_FLAGS " " WICK_PC_LIBS)
list(JOIN WICK_MODELS_STATIC_FLAGS " " WICK_PC_MODELS_LIBS)
foreach(library ${libraries})
    configure_file(cmake/${library}.pc.in ${generated}/${library}.pc @ONLY)
    install(FILES ${generated}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

if(WICK_TOP_LEVEL AND TARGET wick-completions AND EXISTS /etc/debian_version)
    include(cmake/deb.cmake)
endif()
