# ceilings.py compiles this for the CPU at hand. Here it only meets the warnings and the linters.
add_library(wick-ceilings OBJECT ceilings.c)
