# Compiles the kernels in LIST into a metallib with XCRUN, and writes OUTPUT, a C file that holds it. TOOL is
# wick-kernel-source, and FOLDER is emptied for the files on the way. Run with cmake -P.
function(run)
    execute_process(COMMAND ${ARGN} INPUT_FILE ${LIST} RESULT_VARIABLE result)
    if(NOT result EQUAL 0)
        list(JOIN ARGN " " command)
        message(FATAL_ERROR "${command}: ${result}")
    endif()
endfunction()

file(REMOVE_RECURSE ${FOLDER})
file(MAKE_DIRECTORY ${FOLDER})
run(${TOOL} grouped ${FOLDER})

# The language and the maths are those that the driver asks for at run time.
file(GLOB sources ${FOLDER}/*.metal)
set(objects "")
foreach(source IN LISTS sources)
    run(${XCRUN} -sdk macosx metal -std=metal3.1 -fno-fast-math -mmacosx-version-min=14.0 -c ${source} -o ${source}.air)
    list(APPEND objects ${source}.air)
endforeach()
run(${XCRUN} -sdk macosx metallib ${objects} -o ${FOLDER}/wick.metallib)

file(READ ${FOLDER}/wick.metallib bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
file(WRITE ${OUTPUT} "#include \"gpu/metal/driver.h\"\nconst unsigned char wk_metal_library[] = {${bytes}};\n"
                     "const size_t wk_metal_library_bytes = sizeof wk_metal_library;\n")
