# The libraries as other projects see them: their versions, their static twins, and the names that find_package and
# FetchContent both give them.

# The soname never changes, whatever the version: a compiled program works with every later release.
set(WICK_SOVERSION 0)

if(APPLE)
    set(WICK_ORIGIN @loader_path)
else()
    set(WICK_ORIGIN $ORIGIN)
endif()

# Links a target with the run path that it is installed with. To leave room for rewriting one, CMake pads it with empty
# entries, and those make the loader take libraries from the working directory.
function(wick_set_run_path target path)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH ${path} INSTALL_RPATH_USE_LINK_PATH ON
                                               BUILD_WITH_INSTALL_RPATH ON)
endfunction()

# Names a shared library wick::NAME, and archives its objects as wick::NAME_static.
function(wick_publish library name)
    set_target_properties(${library} PROPERTIES EXPORT_NAME ${name} VERSION ${PROJECT_VERSION}
                                                SOVERSION ${WICK_SOVERSION})
    wick_set_run_path(${library} ${WICK_ORIGIN})
    add_library(wick::${name} ALIAS ${library})

    get_target_property(parts ${library} SOURCES)
    list(FILTER parts INCLUDE REGEX TARGET_OBJECTS)
    add_library(${library}-static STATIC $<TARGET_OBJECTS:${library}> ${parts})
    set_target_properties(${library}-static PROPERTIES EXPORT_NAME ${name}_static OUTPUT_NAME ${library}
                                                       LINKER_LANGUAGE C)
    add_library(wick::${name}_static ALIAS ${library}-static)
endfunction()

# What a static library needs is passed on as flags and not as packages to find, so that a program that links the shared
# one needs no dependency's development files.
wick_publish(wick wick)
list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE WICK_STATIC_FLAGS)
list(APPEND WICK_STATIC_FLAGS -lm -pthread)
target_link_libraries(wick-static INTERFACE ${WICK_STATIC_FLAGS})
target_include_directories(wick-static INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

# NVIDIA's header defines its functions as globals.
if(WICK_HAS_NVTX)
    add_custom_command(TARGET wick-static POST_BUILD VERBATIM
                       COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=wk_* $<TARGET_FILE:wick-static>)
endif()

if(WICK_MODELS)
    wick_publish(wick-models models)
    set(WICK_MODELS_STATIC_FLAGS
        ${WICK_JSON_C_STATIC_LDFLAGS} ${WICK_PCRE2_STATIC_LDFLAGS} ${WICK_UTF8PROC_STATIC_LDFLAGS})
    list(REMOVE_DUPLICATES WICK_MODELS_STATIC_FLAGS)
    target_link_libraries(wick-models-static INTERFACE wick-static ${WICK_MODELS_STATIC_FLAGS})
endif()
