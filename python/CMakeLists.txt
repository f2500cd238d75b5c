# The Python package. A build folder has it as python/wick. In a wheel, that also holds the libraries and the command.
if(CMAKE_CROSSCOMPILING OR WICK_SANITIZE)
    return()
endif()

if(SKBUILD)
    find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
else()
    find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
endif()
if(NOT Python_FOUND)
    message(STATUS "Python 3.11 or its headers were not found, so the Python package is left out")
    return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/wick)
file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
add_library(wick-python MODULE ${sources})
set_target_properties(wick-python PROPERTIES
    OUTPUT_NAME _C PREFIX "" SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_definitions(wick-python PRIVATE Py_LIMITED_API=0x030B0000)
target_include_directories(wick-python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(wick-python PRIVATE wick-models Python::Module)
if(TARGET wick-metal-sim)
    add_dependencies(wick-python wick-metal-sim)
endif()

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/wick wick/*.py wick/*.pyi wick/py.typed)
foreach(module ${modules})
    configure_file(wick/${module} ${package}/${module} COPYONLY)
endforeach()

if(SKBUILD)
    set(parts wick wick-models wick-command wick-python)
    if(TARGET wick-metal-sim)
        list(APPEND parts wick-metal-sim)
    endif()
    set_target_properties(${parts} PROPERTIES INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)

    # The module uses private names, so not even LD_LIBRARY_PATH may give it an installed Wick of another release.
    set_property(TARGET ${parts} APPEND PROPERTY LINK_OPTIONS $<$<PLATFORM_ID:Linux>:LINKER:--disable-new-dtags>)
    install(TARGETS ${parts} LIBRARY DESTINATION wick COMPONENT python RUNTIME DESTINATION wick COMPONENT python)
endif()
