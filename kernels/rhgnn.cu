// Every kernel, as the one module that the library embeds.
#include "activate.cu"
#include "compare.cu"
#include "dots.cu"
#include "gather.cu"
#include "lists.cu"
#include "move.cu"
#include "segments.cu"
#include "softmax.cu"
