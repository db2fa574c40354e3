#pragma once
#include "../platform.h"

// Runs one block to its end, its threads last to first if `backwards`. It returns null, or what the
// threads did that has no defined result on a device.
const char *run_block(void (*kernel)(const void *), const void *arguments, int backwards);
