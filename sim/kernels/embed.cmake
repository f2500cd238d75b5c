# Writes OUTPUT, a C file with each of HEADERS in sim_headers, and a digest of those and of SOURCES. Run with cmake -P.
set(arrays "")
set(entries "")
foreach(path IN LISTS HEADERS)
    get_filename_component(name ${path} NAME)
    string(MAKE_C_IDENTIFIER "text_${name}" symbol)
    file(READ ${path} bytes HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
    string(APPEND arrays "static const unsigned char ${symbol}[] = {${bytes}0};\n")
    string(APPEND entries "    {\"${name}\", (const char *)${symbol}},\n")
endforeach()

set(digest "")
foreach(path IN LISTS HEADERS SOURCES)
    file(SHA256 ${path} part)
    string(SHA256 digest "${digest}${part}")
endforeach()

file(WRITE ${OUTPUT} "#include \"compiler.h\"\n${arrays}const sim_header sim_headers[] = {\n${entries}    {0},\n};\n"
    "const char sim_digest[] = \"${digest}\";\n")
