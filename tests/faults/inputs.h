// The tiny files that the scenarios read.
#ifndef WICK_TESTS_FAULTS_INPUTS_H
#define WICK_TESTS_FAULTS_INPUTS_H

// Writes them into the working directory. It frees nothing, so it is for a process that is about to end.
void write_inputs(void);

#endif
