# Read by cpack: depends on the packages that hold the libraries which Wick opens at run time.

# libcurl's development files may be those of another TLS library than the one that is opened.
set(files ${CPACK_WICK_LIBRARY_FOLDER}/libcurl.so.4 ${CPACK_WICK_LIBRARY_FOLDER}/libcrypto.so.[0-9]*)
foreach(library ${CPACK_WICK_OPENED_LIBRARIES})
    execute_process(COMMAND ${CPACK_WICK_COMPILER} -print-file-name=lib${library}.so
                    OUTPUT_VARIABLE link OUTPUT_STRIP_TRAILING_WHITESPACE)
    get_filename_component(path ${link} REALPATH)
    get_filename_component(name ${path} NAME)
    list(APPEND files ${CPACK_WICK_LIBRARY_FOLDER}/${name})
endforeach()

execute_process(COMMAND dpkg-query --search ${files} OUTPUT_VARIABLE owners ERROR_VARIABLE problem RESULT_VARIABLE failed)
if(failed)
    message(FATAL_ERROR "Wick was built with a library that is in no Debian package: ${problem}")
endif()

# Each line is "PACKAGE:ARCHITECTURE: FILE".
string(REGEX REPLACE ":[^\n]*\n" ";" packages "${owners}ca-certificates")
list(REMOVE_DUPLICATES packages)
list(JOIN packages ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
